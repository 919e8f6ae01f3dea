//! `wakegate knative`, against fakes of the parts of Knative Serving that it talks to.

mod autoscaler;
mod concurrency;
mod fixture;
mod lifecycle;
mod manifests;
mod pod_watch;
mod pods;
mod reports;
mod requests;
mod timeouts;
