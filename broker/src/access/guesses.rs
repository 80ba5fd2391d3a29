//! Slows the guessing of secrets to one try a second, for each address and user.
//!
//! The address counts, so that a stranger cannot lock a user out. The user counts, so that one
//! application with a stale secret does not lock out its neighbours.

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

const EACH_COSTS: Duration = Duration::from_secs(1);
const AT_ONCE: u32 = 10;

/// An address, and a hash of the name that it tries. A name that is no user's is slowed alike, so
/// that being slowed tells nothing.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Guesser(IpAddr, u64);

impl Guesser {
    pub fn new(address: IpAddr, user: &str) -> Self {
        let network = match address.to_canonical() {
            // One machine has a whole /64 to choose from.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        Self(network, xxh3_64(user.as_bytes()))
    }
}

/// When each guesser's wrong guesses will have been forgotten.
#[derive(Default)]
pub struct Guesses(HashMap<Guesser, Instant>);

impl Guesses {
    pub fn must_wait(&self, guesser: &Guesser, now: Instant) -> bool {
        self.0.get(guesser).is_some_and(|&forgotten| forgotten > now + EACH_COSTS * (AT_ONCE - 1))
    }

    pub fn count_wrong(&mut self, guesser: Guesser, now: Instant) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, forgotten| *forgotten > now);
            // So that the next sweep is as far off as this one was long.
            self.0.reserve(self.0.len());
        }
        let forgotten = self.0.entry(guesser).or_insert(now);
        *forgotten = now.max(*forgotten) + EACH_COSTS;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guesser(address: &str, user: &str) -> Guesser {
        Guesser::new(address.parse().unwrap(), user)
    }

    #[test]
    fn ten_wrong_guesses_are_free_and_then_there_is_one_a_second() {
        let (mut guesses, start) = (Guesses::default(), Instant::now());
        let mut tries = 0;
        for now in (0..60_000).map(|millis| start + Duration::from_millis(millis)) {
            if !guesses.must_wait(&guesser("2001:db8::1", "root"), now) {
                guesses.count_wrong(guesser("2001:db8::2", "root"), now);
                tries += 1;
            }
            assert!(!guesses.must_wait(&guesser("2001:db8::1", "shop"), now));
            assert!(!guesses.must_wait(&guesser("192.0.2.1", "root"), now));
        }
        assert_eq!(tries, 10 + 59);
    }

    #[test]
    fn guessers_that_have_stopped_take_no_memory() {
        let (mut guesses, start) = (Guesses::default(), Instant::now());
        for number in 0..10_000_u32 {
            let guesser = Guesser::new(IpAddr::V4(number.into()), "root");
            guesses.count_wrong(guesser, start + Duration::from_millis(100) * number);
        }
        assert!(guesses.0.len() < 100, "{}", guesses.0.len());
    }
}
