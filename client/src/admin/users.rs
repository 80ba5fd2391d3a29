//! Users and their grants. Only an administrator may see or change them.

use halfmoon_protocol::api::{self, Grant, User};
use hyper::Method;

use super::{Admin, Result, json, path};

impl Admin {
    /// Who the broker takes this handle for.
    pub async fn identity(&self) -> Result<api::Identity> {
        self.call(Method::GET, "identity", None).await
    }

    /// Every user, by name.
    pub async fn users(&self) -> Result<Vec<User>> {
        self.call(Method::GET, "users", None).await
    }

    /// Adds all of `users` or none. A broker's first must include an administrator, and from then
    /// on it serves users only.
    pub async fn add_users(&self, users: &[api::NewUser]) -> Result<Vec<User>> {
        self.call(Method::POST, "users", json(&users)).await
    }

    /// Gives `user` more grants, and returns the one user that has changed.
    pub async fn grant(&self, user: &str, grants: &[Grant]) -> Result<Vec<User>> {
        self.call(Method::POST, &path("users", user, "/grant"), json(&grants)).await
    }

    /// Takes grants from `user` at once, each named as it was given, and returns that user.
    pub async fn revoke(&self, user: &str, grants: &[Grant]) -> Result<Vec<User>> {
        self.call(Method::POST, &path("users", user, "/revoke"), json(&grants)).await
    }

    /// Removes a user at once, unless it is the last administrator.
    pub async fn remove_user(&self, user: &str) -> Result<()> {
        self.call(Method::DELETE, &path("users", user, ""), None).await
    }
}
