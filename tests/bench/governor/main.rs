//! The governor crate as a contender: a limiter a tier, within one process. ../main.c gives its
//! arguments and its lines. Keys are borrowed from the arrivals, so no call allocates.
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use std::{env, fs, io, num::NonZeroU32, time::Instant};

const ARRIVAL_SIZE: usize = 113;

/// The address, token, user and channel of a `struct arrival`.
fn keys_of(arrival: &[u8]) -> [&[u8]; 4] {
    let ip = &arrival[72..][..arrival[112].into()];
    let user = &arrival[60..][..arrival[111].into()];
    [ip, &arrival[..51], user, &arrival[51..60]]
}

fn main() {
    let arrivals: &[u8] = fs::read(env::args().nth(2).unwrap()).unwrap().leak();
    let quota = Quota::per_second(NonZeroU32::new(1_000_000_000).unwrap());
    let global = RateLimiter::direct(quota);
    let tiers: [DefaultKeyedRateLimiter<&[u8]>; 4] = [quota; 4].map(RateLimiter::keyed);
    let passes = |arrival: &&'static [u8]| {
        let mut keyed = tiers.iter().zip(keys_of(arrival));
        global.check().is_ok() && keyed.all(|(tier, key)| tier.check_key(&key).is_ok())
    };
    println!("ready");
    for line in io::stdin().lines().map(Result::unwrap) {
        let numbers: Vec<usize> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        let batch = &arrivals[numbers[0] * ARRIVAL_SIZE..][..numbers[1] * ARRIVAL_SIZE];
        let began = Instant::now();
        let passed = batch.chunks_exact(ARRIVAL_SIZE).filter(passes).count();
        println!("0 {} 0 {passed} 0 0", began.elapsed().as_nanos());
    }
}
