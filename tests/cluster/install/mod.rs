//! wakegate as an operator runs it: the Dockerfile's image, installed from the chart.

mod announcing;
mod callers;
mod failover;
mod fronts;
pub mod in_place;
mod keda;
mod leaving;
mod moving;
mod opening;
mod options;
mod packaging;
mod restart;
mod rights;
mod routes;
mod scaling;
pub mod support;
pub mod tls;
mod upgrade;
