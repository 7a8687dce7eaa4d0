//! Small changes to a text. Most keep it nearly right, since what is plainly wrong gets no further than a library.

use std::ops::Range;

use fastrand::Rng;

/// Separated by spaces. The edges of every number type, and the syntax of every format that is read.
const AWKWARD: &str = r#"0 -1 -0 +1 1.5 .5 1. 1e3 1e-400 1e400 1E18 0x10 010 NaN inf 255 256 65536 2147483647 2147483648
    4294967296 9223372036854775807 -9223372036854775808 18446744073709551615 18446744073709551616
    340282366920938463463374607431768211456 0.0000000000000000001 100% 101% 0% % Ki Ei 8Ei 16Ei n m k E 1h 0s 99999999h
    1w P1Y PT1S true null ~ "" '' [] {} [[]] [{}] {a:b} * ** &a *a ! !! ? : :: = == =: , ,, . .. / // - -- --- # \ \n " '
    $ ${ ${} ${var.x} %{ $(A) ( ) [ ] { } <<EOT < > @ é ß İ ﬃ 𝟙 0.0.0.0/0 10.0.0.0/33 ::/0 https:// a=b:NoSchedule
    0:0:a:b:c 1:0 range(9999) format("%9999999s",1) 1/0 Gt Lt In Exists"#;

/// Repeating what has been repeated would make gigabytes.
const LONGEST_TO_REPEAT: usize = 100;

pub fn mutate(text: &str, random: &mut Rng) -> String {
    let mut text: Vec<char> = text.chars().collect();
    for _ in 0..random.u8(1..=4) {
        let (here, there) = (some_word(&text, random), some_word(&text, random));
        let awkward: Vec<_> = random.choice(Vec::from_iter(AWKWARD.split_whitespace())).unwrap().chars().collect();
        let inside = random.usize(here.start..=here.end);
        let (place, new) = match random.u8(..10) {
            0..3 => (here, awkward),
            3 | 4 => (inside..inside, awkward),
            5 => (here.start..inside, Vec::new()),
            6 => (here, text[there].to_vec()),
            7 if here.len() <= LONGEST_TO_REPEAT => (inside..inside, text[here].repeat(random.usize(..300))),
            8 => (line_of(&text, inside), Vec::new()),
            _ => {
                let start = line_of(&text, inside).start;
                (start..start, text[line_of(&text, there.start)].to_vec())
            }
        };
        text.splice(place, new);
    }
    text.into_iter().collect()
}

fn some_word(text: &[char], random: &mut Rng) -> Range<usize> {
    let is_in_word = |c: &char| c.is_alphanumeric() || "._-".contains(*c);
    let from = random.usize(..=text.len());
    around(text, from + text[from..].iter().position(is_in_word).unwrap_or(0), is_in_word)
}

/// With its end.
fn line_of(text: &[char], at: usize) -> Range<usize> {
    let line = around(text, at, |c| *c != '\n');
    line.start..text.len().min(line.end + 1)
}

fn around(text: &[char], at: usize, belongs: impl Fn(&char) -> bool) -> Range<usize> {
    let before = text[..at].iter().rev().take_while(|c| belongs(c)).count();
    at - before..at + text[at..].iter().take_while(|c| belongs(c)).count()
}
