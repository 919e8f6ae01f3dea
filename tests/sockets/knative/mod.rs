//! `wakegate knative`, against stand-ins for the parts of Knative Serving that it talks to.

mod autoscaler;
mod concurrency;
mod lifecycle;
mod manifests;
mod pods;
mod reports;
mod requests;
mod scene;
mod scouting;
mod timeouts;
