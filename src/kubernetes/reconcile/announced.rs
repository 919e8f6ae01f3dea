//! Takes an announced pod to each service whose Service selects it.

use super::Discovery;
use crate::kubernetes::announce::{Announcement, Refusal};
use crate::model::EndpointId;

impl Discovery {
    pub(super) fn take_in_announcement(&self, announcement: &Announcement) -> Result<(), Refusal> {
        if !*self.control.synced().borrow() {
            return Err(Refusal::NotReady);
        }
        let id = EndpointId::Pod(announcement.reference.clone());
        let neighbours =
            self.entries.iter().filter(|(it, _)| it.namespace == announcement.namespace);
        let mut outcome = Err(Refusal::NotSelected);
        for (_, entry) in neighbours {
            let service = entry.backend.as_ref().and_then(|backend| backend.facts.as_ref());
            let location = service.and_then(|service| announcement.location_in(service));
            if let Some(((controller, _), location)) = entry.served.as_ref().zip(location) {
                let taken = |_| Refusal::ForeignAddress(announcement.address);
                controller.expect(&id, location).map_err(taken)?;
                outcome = Ok(());
            }
        }
        outcome
    }
}
