//! A short way to write requests, without naming the types of their parts.

use bytes::Bytes;
use kafka_protocol::{
    messages::{BrokerId, GroupId, ProducerId, TopicName, TransactionalId},
    protocol::StrBytes,
};

/// `message!(MetadataRequest { topics: [{ name: "a" }] })`. Fields that are left out keep their
/// defaults. A list of structures may be `[for item in items => { .. }]`, and fields that only some
/// versions have go in `if condition => { .. }`.
#[macro_export]
macro_rules! message {
    ($kind:ident { $($fields:tt)* }) => {
        $crate::amend!(kafka_protocol::messages::$kind::default(), { $($fields)* })
    };
}

/// A message with some fields replaced.
#[macro_export]
macro_rules! amend {
    ($message:expr, { $($fields:tt)* }) => {{
        let mut message = $message;
        let _target = &mut message;
        $crate::fill!(_target, $($fields)*);
        message
    }};
}

#[macro_export]
macro_rules! fill {
    ($target:ident,) => {};
    ($target:ident, if $condition:expr => { $($fields:tt)* } $(, $($rest:tt)*)?) => {
        if $condition {
            $crate::fill!($target, $($fields)*);
        }
        $crate::fill!($target, $($($rest)*)?);
    };
    (
        $target:ident,
        $field:ident: [for $item:pat in $items:expr => { $($fields:tt)* }] $(, $($rest:tt)*)?
    ) => {
        let list = $crate::message::List::emptied(&mut $target.$field);
        for $item in $items {
            let _element = $crate::message::append(list);
            $crate::fill!(_element, $($fields)*);
        }
        $crate::fill!($target, $($($rest)*)?);
    };
    ($target:ident, $field:ident: [$({ $($fields:tt)* }),* $(,)?] $(, $($rest:tt)*)?) => {
        let _list = $crate::message::List::emptied(&mut $target.$field);
        $(
            let _element = $crate::message::append(_list);
            $crate::fill!(_element, $($fields)*);
        )*
        $crate::fill!($target, $($($rest)*)?);
    };
    ($target:ident, $field:ident: $value:expr $(, $($rest:tt)*)?) => {
        $target.$field = $crate::message::Fits::fit($value);
        $crate::fill!($target, $($($rest)*)?);
    };
}

pub trait List<T> {
    fn emptied(&mut self) -> &mut Vec<T>;
}

impl<T> List<T> for Vec<T> {
    fn emptied(&mut self) -> &mut Vec<T> {
        self.clear();
        self
    }
}

impl<T> List<T> for Option<Vec<T>> {
    fn emptied(&mut self) -> &mut Vec<T> {
        self.insert(Vec::new())
    }
}

pub fn append<T: Default>(list: &mut Vec<T>) -> &mut T {
    list.push(T::default());
    list.last_mut().unwrap()
}

/// A value that can stand in a field of type `T`.
pub trait Fits<T> {
    fn fit(self) -> T;
}

pub struct Null;

impl<T> Fits<T> for T {
    fn fit(self) -> T {
        self
    }
}

impl<T> Fits<Option<T>> for Null {
    fn fit(self) -> Option<T> {
        None
    }
}

impl<A: Fits<B> + Copy, B> Fits<Vec<B>> for &[A] {
    fn fit(self) -> Vec<B> {
        self.iter().map(|item| A::fit(*item)).collect()
    }
}

impl<A: Fits<B> + Copy, B> Fits<Option<Vec<B>>> for &[A] {
    fn fit(self) -> Option<Vec<B>> {
        Some(Fits::<Vec<B>>::fit(self))
    }
}

impl<A: Fits<B>, B, const N: usize> Fits<Vec<B>> for [A; N] {
    fn fit(self) -> Vec<B> {
        self.into_iter().map(Fits::fit).collect()
    }
}

impl<A: Fits<B>, B, const N: usize> Fits<Option<Vec<B>>> for [A; N] {
    fn fit(self) -> Option<Vec<B>> {
        Some(Fits::<Vec<B>>::fit(self))
    }
}

macro_rules! fits {
    ($($from:ty => $to:ty: $convert:expr;)*) => {$(
        impl Fits<$to> for $from {
            fn fit(self) -> $to {
                $convert(self)
            }
        }
    )*};
}

fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

fits! {
    i32 => BrokerId: BrokerId;
    i64 => ProducerId: ProducerId;
    Bytes => Option<Bytes>: Some;
    &str => Bytes: |text: &str| Bytes::copy_from_slice(text.as_bytes());
    &str => StrBytes: text;
    &str => TopicName: text;
    &str => GroupId: text;
    &str => TransactionalId: text;
    &str => Option<StrBytes>: |value| Some(text(value));
    &str => Option<TopicName>: |value| Some(text(value));
    &str => Option<GroupId>: |value| Some(text(value));
    &str => Option<TransactionalId>: |value| Some(text(value));
    Option<&str> => Option<StrBytes>: |value: Option<&str>| value.map(text);
}
