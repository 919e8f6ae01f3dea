//! What a watcher reports.

use crate::kubernetes::client::ApiError;

/// `T` is an object from a watch, and `L` one from a list.
pub enum Event<T, L = T> {
    /// Every object follows as `Listed`. It can come again before `ListDone`.
    ListBegan,
    Listed(L),
    /// Whatever was not listed is gone.
    ListDone,
    Applied(T),
    Deleted(T),
    Connected,
    Disconnected,
    /// The first list has failed, and will be tried again.
    CannotList(ApiError),
}

impl<T> Event<T> {
    pub fn filter_map<U>(self, convert: impl Fn(T) -> Option<U>) -> Option<Event<U>> {
        self.filter_map_each(&convert, &convert)
    }
}

impl<T, L> Event<T, L> {
    /// Converts its object, by where that came from. `None` if the conversion drops it.
    pub fn filter_map_each<U, M>(
        self,
        watched: impl FnOnce(T) -> Option<U>,
        listed: impl FnOnce(L) -> Option<M>,
    ) -> Option<Event<U, M>> {
        Some(match self {
            Self::ListBegan => Event::ListBegan,
            Self::Listed(object) => Event::Listed(listed(object)?),
            Self::ListDone => Event::ListDone,
            Self::Applied(object) => Event::Applied(watched(object)?),
            Self::Deleted(object) => Event::Deleted(watched(object)?),
            Self::Connected => Event::Connected,
            Self::Disconnected => Event::Disconnected,
            Self::CannotList(error) => Event::CannotList(error),
        })
    }
}
