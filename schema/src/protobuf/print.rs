//! A descriptor as `.proto` text. Messages keep their order, since records name them by their place.

use prost_reflect::{
    Cardinality, DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor,
    FileDescriptor, Kind, MessageDescriptor, ServiceDescriptor, Syntax, Value,
    prost_types::FieldDescriptorProto,
};

/// Lines, and how deep the next one is.
#[derive(Default)]
struct Text(String, usize);

pub(super) fn name_of(kind: &Kind) -> String {
    match kind {
        Kind::Message(it) => format!(".{}", it.full_name()),
        Kind::Enum(it) => format!(".{}", it.full_name()),
        scalar => format!("{scalar:?}"),
    }
}

/// Each as `NAME = VALUE`.
fn options(all: &DynamicMessage) -> Vec<String> {
    let own = all.fields().map(|(it, value)| (it.name().to_owned(), it.kind(), value));
    let added =
        all.extensions().map(|(it, value)| (format!("({})", it.full_name()), it.kind(), value));
    let each = own.chain(added).flat_map(|(name, kind, value)| {
        value.as_list().unwrap_or(std::slice::from_ref(value)).iter().map(move |value| {
            let symbol = kind
                .as_enum()
                .zip(value.as_enum_number())
                .and_then(|(it, number)| it.get_value(number));
            match (symbol, value) {
                (Some(symbol), _) => format!("{name} = {}", symbol.name()),
                (_, Value::Message(message)) => format!("{name} = {{{}}}", members(message)),
                _ => format!("{name} = {value}"),
            }
        })
    });
    each.collect()
}

/// A map's entries are sorted, so that one schema always has the same text.
fn members(message: &DynamicMessage) -> String {
    let (mut rest, mut entries) = (message.clone(), Vec::new());
    for (field, map) in message.fields().filter_map(|(field, value)| Some((field, value.as_map()?)))
    {
        rest.clear_field(&field);
        let alone =
            map.iter().map(|(key, value)| Value::Map([(key.clone(), value.clone())].into()));
        entries.extend(alone.map(|it| format!(" {}: {it}", field.name())));
    }
    entries.sort();
    rest.to_text_format() + &entries.concat()
}

fn bracketed(options: Vec<String>) -> String {
    if options.is_empty() { String::new() } else { format!(" [{}]", options.join(", ")) }
}

/// What follows a field's name.
fn numbered(field: &FieldDescriptorProto, kind: &Kind, mut options: Vec<String>) -> String {
    let mut words = field.name().split('_');
    let first = words.next().unwrap_or_default().to_owned();
    let usual = words.fold(first, |name, word| {
        name + &word.get(..1).unwrap_or_default().to_uppercase() + word.get(1..).unwrap_or_default()
    });
    let quoted = |text: &String| Value::String(text.clone()).to_string();
    options.extend(
        field
            .json_name
            .as_ref()
            .filter(|it| **it != usual)
            .map(|it| format!("json_name = {}", quoted(it))),
    );
    options.extend(field.default_value.as_ref().map(|it| match kind {
        Kind::String => format!("default = {}", quoted(it)),
        Kind::Bytes => format!("default = \"{it}\""),
        _ => format!("default = {it}"),
    }));
    format!("= {}{}", field.number(), bracketed(options))
}

fn label(cardinality: Cardinality, field: &FieldDescriptorProto, syntax: Syntax) -> &'static str {
    match cardinality {
        Cardinality::Repeated => "repeated ",
        Cardinality::Required => "required ",
        _ if field.proto3_optional()
            || (syntax == Syntax::Proto2 && field.oneof_index.is_none()) =>
        {
            "optional "
        }
        _ => "",
    }
}

impl Text {
    fn line(&mut self, line: &str) {
        self.0.extend([&"  ".repeat(self.1), line, "\n"]);
    }

    fn block(&mut self, head: &str, body: impl FnOnce(&mut Self)) {
        self.line(&format!("{head} {{"));
        self.1 += 1;
        body(self);
        self.1 -= 1;
        self.line("}");
    }

    fn options(&mut self, all: DynamicMessage) {
        options(&all).iter().for_each(|it| self.line(&format!("option {it};")));
    }

    fn reserved<'a>(
        &mut self,
        numbers: impl Iterator<Item = (i64, i64)>,
        names: impl Iterator<Item = &'a str>,
    ) {
        numbers.for_each(|(first, last)| self.line(&format!("reserved {first} to {last};")));
        names.for_each(|name| self.line(&format!("reserved {name:?};")));
    }

    fn field(&mut self, field: &FieldDescriptor) {
        let (proto, kind) = (field.field_descriptor_proto(), field.kind());
        let label = label(field.cardinality(), proto, field.parent_file().syntax());
        let rest = numbered(proto, &kind, options(&field.options()));
        match kind.as_message() {
            Some(entry) if field.is_map() => {
                let [key, value] = [entry.map_entry_key_field(), entry.map_entry_value_field()]
                    .map(|it| name_of(&it.kind()));
                self.line(&format!("map<{key}, {value}> {} {rest};", field.name()));
            }
            Some(group)
                if field.is_group()
                    && group.parent_message().as_ref() == Some(field.parent_message()) =>
            {
                self.block(&format!("{label}group {} {rest}", group.name()), |it| it.members(group))
            }
            _ => self.line(&format!("{label}{} {} {rest};", name_of(&kind), field.name())),
        }
    }

    fn message(&mut self, message: &MessageDescriptor) {
        self.block(&format!("message {}", message.name()), |it| it.members(message));
    }

    fn members(&mut self, message: &MessageDescriptor) {
        self.options(message.options());
        self.reserved(
            message.reserved_ranges().map(|it| (it.start.into(), i64::from(it.end) - 1)),
            message.reserved_names(),
        );
        message.extension_ranges().for_each(|it| {
            self.line(&format!("extensions {} to {};", it.start, i64::from(it.end) - 1))
        });
        let numbers = message.descriptor_proto().field.iter().map(|it| it.number() as u32);
        let (mut children, mut oneofs) = (message.child_messages(), Vec::new());
        for field in numbers.filter_map(|it| message.get_field(it)) {
            // A map or a group makes a message of its own, at this place.
            if let Some(own) =
                field.kind().as_message().filter(|_| field.is_map() || field.is_group())
            {
                children.by_ref().take_while(|it| it != own).for_each(|it| self.message(&it));
            }
            match field.containing_oneof().filter(|it| !it.is_synthetic()) {
                None => self.field(&field),
                Some(oneof) if oneofs.contains(&oneof) => {}
                Some(oneof) => {
                    self.block(&format!("oneof {}", oneof.name()), |text| {
                        text.options(oneof.options());
                        oneof.fields().for_each(|it| text.field(&it));
                    });
                    oneofs.push(oneof);
                }
            }
        }
        children.for_each(|it| self.message(&it));
        message.child_enums().for_each(|it| self.enumeration(&it));
        message.child_extensions().for_each(|it| self.extension(&it));
    }

    fn enumeration(&mut self, of: &EnumDescriptor) {
        self.block(&format!("enum {}", of.name()), |text| {
            text.options(of.options());
            text.reserved(
                of.reserved_ranges().map(|it| ((*it.start()).into(), (*it.end()).into())),
                of.reserved_names(),
            );
            for value in of
                .enum_descriptor_proto()
                .value
                .iter()
                .filter_map(|it| of.get_value_by_name(it.name()))
            {
                text.line(&format!(
                    "{} = {}{};",
                    value.name(),
                    value.number(),
                    bracketed(options(&value.options()))
                ));
            }
        });
    }

    fn extension(&mut self, field: &ExtensionDescriptor) {
        let (proto, kind) = (field.field_descriptor_proto(), field.kind());
        let label = label(field.cardinality(), proto, field.parent_file().syntax());
        let rest = numbered(
            &FieldDescriptorProto { json_name: None, ..proto.clone() },
            &kind,
            options(&field.options()),
        );
        self.block(&format!("extend .{}", field.containing_message().full_name()), |text| {
            text.line(&format!("{label}{} {} {rest};", name_of(&kind), field.name()))
        });
    }

    fn service(&mut self, service: &ServiceDescriptor) {
        let stream = |is_one: bool| if is_one { "stream " } else { "" };
        self.block(&format!("service {}", service.name()), |text| {
            text.options(service.options());
            for it in service.methods() {
                let input =
                    format!("{}.{}", stream(it.is_client_streaming()), it.input().full_name());
                let output =
                    format!("{}.{}", stream(it.is_server_streaming()), it.output().full_name());
                text.block(&format!("rpc {} ({input}) returns ({output})", it.name()), |text| {
                    text.options(it.options())
                });
            }
        });
    }
}

pub(super) fn file(file: &FileDescriptor) -> String {
    let mut text = Text::default();
    text.line(if file.syntax() == Syntax::Proto2 {
        "syntax = \"proto2\";"
    } else {
        "syntax = \"proto3\";"
    });
    if !file.package_name().is_empty() {
        text.line(&format!("package {};", file.package_name()));
    }
    let mut imports = Vec::from_iter(file.dependencies().map(|import| {
        let public = if file.public_dependencies().any(|it| it == import) { "public " } else { "" };
        format!("import {public}{:?};", import.name())
    }));
    imports.sort();
    imports.iter().for_each(|it| text.line(it));
    text.options(file.options());
    file.messages().for_each(|it| text.message(&it));
    file.enums().for_each(|it| text.enumeration(&it));
    file.extensions().for_each(|it| text.extension(&it));
    file.services().for_each(|it| text.service(&it));
    text.0
}
