//! The library's errors as Python's exceptions.

use pyo3::{exceptions::PyValueError, import_exception, prelude::*};
use serde::de::DeserializeOwned;
use terret::{Error, document};

import_exception!(terret.errors, TerretError);
import_exception!(terret.errors, RefusedError);
import_exception!(terret.errors, NotFoundError);
import_exception!(terret.errors, ConflictError);
import_exception!(terret.errors, BusyError);

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Refused(refusal) => RefusedError::new_err((message, refusal.field, refusal.hint)),
        Error::NotFound(_) => NotFoundError::new_err(message),
        Error::Conflict(_) => ConflictError::new_err(message),
        Error::Busy(_) => BusyError::new_err(message),
        _ => TerretError::new_err(message),
    }
}

/// Goes through a value, because a line and column would point into text that the caller never saw.
pub fn decode<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    let decoded = document::from_json_of_any_size(json).and_then(document::from_value);
    decoded.map_err(|refusal| PyValueError::new_err(refusal.to_string()))
}
