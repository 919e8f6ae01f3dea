//! Passes an announced pod to each service whose Service selects it.

use super::entry::Entries;
use crate::kubernetes::announce::{Announcement, Rejection};
use crate::model::EndpointId;

pub fn accept(announcement: &Announcement, entries: &Entries) -> Result<(), Rejection> {
    let id = EndpointId::Pod(announcement.reference.clone());
    let mut outcome = Err(Rejection::NotSelected);
    for (_, entry) in entries.iter().filter(|(it, _)| it.namespace == announcement.namespace) {
        let location = entry.state.backend_view().and_then(|it| announcement.location_in(it));
        if let Some(((controller, _), location)) = entry.served.as_ref().zip(location) {
            let taken = |_| Rejection::ForeignAddress(announcement.address);
            controller.expect(&id, location).map_err(taken)?;
            outcome = Ok(());
        }
    }
    outcome
}
