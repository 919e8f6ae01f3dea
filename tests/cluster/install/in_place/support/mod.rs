//! What the tests of services in place share: an install, a tenant's app, and its callers.

pub mod app;
pub mod callers;
pub mod destinations;
pub mod gateway;
pub mod install;
pub mod tenant;
