//! The REST API's errors, with Confluent's codes.

use alluvion_cluster::ControlError;

/// The first three digits of a code are the HTTP status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    BadRequest = 400,
    NoSuchPath = 404,
    NoSuchMethod = 405,
    Incompatible = 409,
    Denied = 40301,
    NoSubject = 40401,
    NoVersion = 40402,
    NoSchema = 40403,
    SubjectIsDeleted = 40404,
    SubjectIsNotDeleted = 40405,
    VersionIsDeleted = 40406,
    VersionIsNotDeleted = 40407,
    NoConfig = 40408,
    NoMode = 40409,
    BadSchema = 42201,
    BadVersion = 42202,
    BadLevel = 42203,
    BadMode = 42204,
    NotPermitted = 42205,
    IsReferenced = 42206,
    BadSubject = 42208,
    TooLarge = 42209,
    BadRuleSet = 42210,
    TimedOut = 50002,
    Unavailable = 50003,
}

#[derive(Debug)]
pub(crate) struct Error(pub Code, pub String);

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Code {
    pub fn status(self) -> u16 {
        if self as u32 >= 1000 { (self as u32 / 100) as u16 } else { self as u16 }
    }

    pub fn because(self, message: impl ToString) -> Error {
        Error(self, format!("{:.4000}", message.to_string()))
    }

    pub fn unless(self, holds: bool, message: impl FnOnce() -> String) -> Result<()> {
        if holds { Ok(()) } else { Err(self.because(message())) }
    }
}

impl From<ControlError> for Error {
    fn from(error: ControlError) -> Self {
        Code::Unavailable.because(error)
    }
}
