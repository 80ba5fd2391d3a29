//! Asking how the broker is doing.

use hyper::Method;

use super::{Admin, Result, api};

impl Admin {
    /// The broker at a glance.
    pub async fn status(&self) -> Result<api::Status> {
        self.call(Method::GET, "status", None).await
    }

    /// What is wrong, the most severe first, each with its remedy.
    pub async fn doctor(&self) -> Result<Vec<api::Finding>> {
        self.call(Method::GET, "doctor", None).await
    }
}
