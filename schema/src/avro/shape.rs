//! An Avro schema as a [`Shape`].

use super::{Avro, Id, Type};
use crate::shape::{Scalar, Shape, Step};

impl Avro {
    /// A union of null and one type stands for that type.
    fn without_null(&self, id: Id) -> Id {
        let Type::Union(branches) = &self.nodes[id].kind else { return id };
        let mut others = branches.iter().filter(|it| !matches!(self.nodes[**it].kind, Type::Null));
        others.next().filter(|_| others.next().is_none()).map_or(id, |only| *only)
    }

    pub fn shape(&self) -> Shape {
        Shape::of(self.without_null(self.root), |id| {
            let node = &self.nodes[*id];
            let plain = match &node.kind {
                Type::Record(fields) => {
                    let fields =
                        fields.iter().map(|it| (it.name.clone(), self.without_null(it.of)));
                    return Step::Struct(fields.collect());
                }
                Type::Array(of) => return Step::List(self.without_null(*of)),
                Type::Map(of) => return Step::Map(self.without_null(*of)),
                Type::Null | Type::Union(_) => Scalar::Json,
                Type::Boolean => Scalar::Boolean,
                Type::Int => Scalar::Int,
                Type::Long => Scalar::Long,
                Type::Float => Scalar::Float,
                Type::Double => Scalar::Double,
                Type::Bytes | Type::Fixed(_) => Scalar::Bytes,
                Type::String | Type::Enum { .. } => Scalar::String,
            };
            Step::Scalar(node.logical.map(Scalar::from).or(node.in_connect).unwrap_or(plain))
        })
    }
}
