//! Finds out who a bearer token stands for. It may be an API key, an OIDC token or a service account's token.

pub mod authenticator;
mod claims;
mod keys;
pub mod login;
mod lookups;
pub mod oidc;
mod token_review;
