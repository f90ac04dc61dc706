//! The token, and the one-time tickets that stand in for it where a browser cannot send a header.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use subtle::ConstantTimeEq;
use terret::{Refusal, limits};

/// A secret. It has no `Debug` or `Display`, so that it cannot slip into a log.
pub struct Token(String);

impl Token {
    pub fn new(text: &str) -> Result<Self, Refusal> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            let refusal = Refusal::new("TERRET_TOKEN", "it must be printable ASCII with no spaces, to fit in a header");
            return Err(refusal.hint("leave it unset, and one is generated"));
        }
        Ok(Self(text.to_owned()))
    }

    /// 244 bits from the system's source of randomness.
    pub fn generate() -> Self {
        Self(format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple()))
    }

    pub(crate) fn matches(&self, given: &str) -> bool {
        self.0.as_bytes().ct_eq(given.as_bytes()).into()
    }

    pub(crate) fn for_link(&self) -> String {
        form_urlencoded::byte_serialize(self.0.as_bytes()).collect()
    }
}

/// Unused tickets with the times at which they expire, oldest first.
#[derive(Default)]
pub(crate) struct Tickets(Mutex<VecDeque<(Token, Instant)>>);

impl Tickets {
    pub fn issue(&self, now: Instant) -> String {
        let (ticket, mut unused) = (Token::generate(), self.unused(now));
        if unused.len() as u64 >= limits::TICKETS {
            unused.pop_front();
        }
        let text = ticket.for_link();
        unused.push_back((ticket, now + Duration::from_secs(limits::TICKET_SECONDS)));
        text
    }

    pub fn redeem(&self, given: &str, now: Instant) -> bool {
        let mut unused = self.unused(now);
        unused.iter().position(|(ticket, _)| ticket.matches(given)).and_then(|found| unused.remove(found)).is_some()
    }

    fn unused(&self, now: Instant) -> MutexGuard<'_, VecDeque<(Token, Instant)>> {
        let mut tickets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tickets.retain(|(_, expiry)| now < *expiry);
        tickets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_expires() {
        let (tickets, now) = (Tickets::default(), Instant::now());
        let [prompt, late] = [(); 2].map(|()| tickets.issue(now));
        assert!(tickets.redeem(&prompt, now + Duration::from_secs(limits::TICKET_SECONDS - 1)));
        assert!(!tickets.redeem(&late, now + Duration::from_secs(limits::TICKET_SECONDS)));
    }

    #[test]
    fn a_ticket_past_the_limit_replaces_the_oldest() {
        let (tickets, now) = (Tickets::default(), Instant::now());
        let issued: Vec<String> = (0..=limits::TICKETS).map(|_| tickets.issue(now)).collect();
        assert!(!tickets.redeem(&issued[0], now));
        assert!(issued[1..].iter().all(|ticket| tickets.redeem(ticket, now)));
    }
}
