//! Follows an operator's commands to wake and to sleep, until they are carried out.

use crate::model::{Commands, Moment};
use crate::scaling::{Scaler, ScalerInput};

#[derive(Default)]
pub struct CommandState {
    wake: Option<(String, Moment)>,
    sleep: Option<(String, Moment)>,
    /// An order to wake counts as a request that came and went.
    last_wake: Moment,
    pub observed: Commands,
}

impl CommandState {
    pub fn follow(&mut self, given: &Commands, scaler: &Scaler, now: Moment) {
        follow(&mut self.wake, given.wake.as_ref(), self.observed.wake.as_ref(), now);
        follow(&mut self.sleep, given.sleep.as_ref(), self.observed.sleep.as_ref(), now);
        self.last_wake = self.wake.as_ref().map_or(self.last_wake, |(_, seen)| *seen);
        // When both are open, the wake wins, as that is the safer.
        let is_overruled = self.wake.is_some();
        if let Some((token, _)) =
            self.sleep.take_if(|_| is_overruled || scaler.replicas() == Some(0))
        {
            self.observed.sleep = Some(token);
        }
        if let Some((token, _)) = self.wake.take_if(|(_, seen)| scaler.was_awake_after(*seen)) {
            self.observed.wake = Some(token);
        }
    }

    pub fn add_to(&self, input: &mut ScalerInput) {
        input.sleep_ordered = self.sleep.as_ref().map(|(_, seen)| *seen);
        input.last_held = input.last_held.max(self.last_wake);
    }
}

fn follow(
    open: &mut Option<(String, Moment)>,
    given: Option<&String>,
    observed: Option<&String>,
    now: Moment,
) {
    let given = given.filter(|token| Some(*token) != observed);
    if open.as_ref().map(|(token, _)| token) != given {
        *open = given.map(|token| (token.clone(), now));
    }
}
