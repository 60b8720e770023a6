// The chains of chains.c. chains.h says how to run it.
use std::io::{stdin, Read};
use std::time::Instant;

extern "C" {
    fn clock_gettime(clock: i32, now: *mut [i64; 2]) -> i32;
}

fn cpu_ns() -> i64 {
    const CLOCK_PROCESS_CPUTIME_ID: i32 = 2;
    let mut now = [0; 2];
    unsafe { clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &mut now) };
    now[0] * 1_000_000_000 + now[1]
}

#[inline(never)]
fn spin(n: u64) -> u64 {
    let mut state = n | 1;
    let mut left = n;
    while left > 0 {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        left -= 1;
    }
    state
}

struct Heavy;

impl Heavy {
    #[inline(never)]
    fn inner(n: u64) -> u64 {
        spin(6 * n) ^ 1
    }

    #[inline(never)]
    fn run(n: u64) -> u64 {
        Self::inner(n) ^ 2
    }
}

mod medium {
    #[inline(never)]
    fn inner(n: u64) -> u64 {
        super::spin(3 * n) ^ 3
    }

    #[inline(never)]
    pub fn run(n: u64) -> u64 {
        inner(n) ^ 4
    }
}

#[inline(never)]
fn light(n: u64) -> u64 {
    spin(n) ^ 5
}

#[inline(never)]
fn mix(random: u64) -> u64 {
    let n = 50_000 + random % 100_000;
    random.rotate_left(7) ^ Heavy::run(n) ^ medium::run(n) ^ light(n)
}

fn main() {
    let seconds: f64 = std::env::args().nth(1).map_or(0.0, |text| text.parse().unwrap());
    println!("ready");
    stdin().read_line(&mut String::new()).unwrap();
    let (start, start_cpu_ns) = (Instant::now(), cpu_ns());
    let mut random = start_cpu_ns as u64;
    while seconds == 0.0 || ((cpu_ns() - start_cpu_ns) as f64) < seconds * 1e9 {
        random = mix(random);
    }
    unsafe { std::ptr::read_volatile(&random) };
    println!("done cpu_ns={} elapsed_ns={}", cpu_ns() - start_cpu_ns, start.elapsed().as_nanos());
    stdin().read_to_end(&mut Vec::new()).unwrap();
}
