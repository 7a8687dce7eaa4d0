//! The results, as Markdown.

use std::fmt;

use jiff::SignedDuration;

use crate::args::Contender;

/// What, the target, and each contender's figure.
#[derive(Default)]
pub struct Table(Vec<[String; 4]>);

impl Table {
    pub fn add_row(&mut self, what: &str, target: &str, figure: &str) {
        eprintln!("{what}: {figure}");
        self.0.push([what, target, figure, ""].map(str::to_owned));
    }

    /// Cluster Autoscaler's figure goes beside Muster's, if that has been noted.
    pub fn note(&mut self, contender: &Contender, what: &str, target: &str, figure: String) {
        if let Contender::Muster = contender {
            return self.add_row(what, target, &figure);
        }
        eprintln!("{what}, Cluster Autoscaler: {figure}");
        match self.0.iter_mut().find(|row| row[0] == what) {
            Some(row) => row[3] = figure,
            None => self.0.push([what.to_owned(), target.to_owned(), String::new(), figure]),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = if self.0.iter().all(|row| row[3].is_empty()) { 3 } else { 4 };
        let heading = ["What", "Target", "Muster", "Cluster Autoscaler"].map(str::to_owned);
        let rule = ["---"; 4].map(str::to_owned);
        [&heading, &rule]
            .into_iter()
            .chain(&self.0)
            .try_for_each(|row| writeln!(out, "| {} |", row[..columns].join(" | ")))
    }
}

fn time(duration: SignedDuration) -> String {
    match duration.as_millis() {
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{:.1} s", duration.as_secs_f64()),
    }
}

pub fn median_and_worst(mut samples: Vec<SignedDuration>) -> String {
    samples.sort_unstable();
    format!("{} (worst {})", time(samples[samples.len() / 2]), time(samples[samples.len() - 1]))
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}
