//! Why a request failed.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ninecell_client::{Error, InputError};
use serde_json::{Value as Json, json};

use crate::reply;

pub(crate) type Result<T = Response> = std::result::Result<T, Problem>;

#[derive(Debug, Clone)]
pub(crate) struct Problem {
    status: StatusCode,
    /// What a program can tell it by.
    code: &'static str,
    description: String,
    /// The parameter or the member of the body that is at fault.
    field: Option<String>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, code: &'static str, description: impl Display) -> Self {
        Self { status, code, description: description.to_string(), field: None }
    }

    pub(crate) fn invalid(field: &str, description: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", description).of(field)
    }

    pub(crate) fn not_found(description: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", description)
    }

    /// Names the field, if the request is at fault and none is named yet.
    pub(crate) fn of(mut self, field: &str) -> Self {
        if matches!(self.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) {
            self.field.get_or_insert_with(|| format!("{field:.255}"));
        }
        self
    }

    pub(crate) fn to_json(&self) -> Json {
        json!({"code": self.code, "description": self.description, "field": self.field})
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, code) = match error {
            Error::Invalid(_) | Error::TableExists(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Error::NoSuchTable(_) => (StatusCode::NOT_FOUND, "no_such_table"),
            Error::Unavailable(_) | Error::Outdated | Error::Denied(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Error::OutcomeUnknown(_) => (StatusCode::GATEWAY_TIMEOUT, "outcome_unknown"),
            Error::DiskFull(_) => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
        };
        Self::new(status, code, error)
    }
}

impl From<InputError> for Problem {
    fn from(error: InputError) -> Self {
        Error::from(error).into()
    }
}

impl From<ninecell_client::GeoError> for Problem {
    fn from(error: ninecell_client::GeoError) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, reply::json(&self.to_json())).into_response()
    }
}

/// Names the field that a failure is about.
pub(crate) trait Blame<T> {
    fn blame(self, field: &str) -> Result<T>;
}

impl<T, E: Into<Problem>> Blame<T> for std::result::Result<T, E> {
    fn blame(self, field: &str) -> Result<T> {
        self.map_err(|error| error.into().of(field))
    }
}
