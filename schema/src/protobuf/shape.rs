//! A Protobuf message as a [`Shape`].

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::shape::{Scalar, Shape, Step};

#[derive(PartialEq)]
enum Type {
    One(Kind),
    List(Kind),
    Map(Kind),
}

fn type_of(field: &FieldDescriptor) -> Type {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => Type::Map(entry.map_entry_value_field().kind()),
        kind if field.is_list() => Type::List(kind),
        kind => Type::One(kind),
    }
}

fn step(kind: &Kind) -> Step<Type> {
    Step::Scalar(match kind {
        // These have forms of their own in JSON.
        Kind::Message(message) => match message.full_name().strip_prefix("google.protobuf.") {
            Some("Timestamp") => Scalar::Timestamp(1_000_000_000),
            Some("Duration" | "FieldMask") => Scalar::String,
            Some("Any" | "Struct" | "Value" | "ListValue") => Scalar::Json,
            Some(name) if name.ends_with("Value") && message.fields().len() == 1 => {
                let wrapped =
                    message.fields().map(|it| it.kind()).find(|it| it.as_message().is_none());
                return wrapped.map_or(Step::Scalar(Scalar::Json), |it| step(&it));
            }
            _ => {
                let fields = message.fields().map(|it| (it.name().to_owned(), type_of(&it)));
                return Step::Struct(fields.collect());
            }
        },
        Kind::Bool => Scalar::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Scalar::Int,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Scalar::Long,
        Kind::Uint64 | Kind::Fixed64 => {
            Scalar::Decimal { precision: 20, scale: 0, in_base64: false }
        }
        Kind::Float => Scalar::Float,
        Kind::Double => Scalar::Double,
        Kind::String => Scalar::String,
        Kind::Bytes => Scalar::Bytes,
        Kind::Enum(_) => Scalar::Symbol,
    })
}

pub(super) fn of(message: MessageDescriptor) -> Shape {
    Shape::of(Type::One(Kind::Message(message)), |it| match it {
        Type::One(kind) => step(kind),
        Type::List(kind) => Step::List(Type::One(kind.clone())),
        Type::Map(kind) => Step::Map(Type::One(kind.clone())),
    })
}
