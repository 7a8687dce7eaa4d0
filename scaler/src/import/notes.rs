//! What an import has to say, above all of the settings that it did not carry over.

use anyhow::Result;

use super::fields::Computed;

/// What happens in place of some settings.
pub struct Unsupported {
    /// Their names, with spaces between. A `*` stands for any beginning or end.
    pub names: &'static str,
    pub instead: &'static str,
}

pub const NO_EFFECT: &str = "Muster has no such setting, and goes by its own defaults";

#[derive(Default)]
pub struct Notes {
    remarks: Vec<String>,
    /// What happens instead, and the settings for which it does.
    left_out: Vec<(String, Vec<String>)>,
}

impl Notes {
    pub fn add(&mut self, remark: impl Into<String>) {
        let remark = remark.into();
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }

    pub fn left_out(&mut self, setting: impl Into<String>, instead: &str) {
        let setting = setting.into();
        match self.left_out.iter_mut().find(|(known, _)| known == instead) {
            Some((_, settings)) if settings.contains(&setting) => {}
            Some((_, settings)) => settings.push(setting),
            None => self.left_out.push((instead.into(), vec![setting])),
        }
    }

    /// Each path goes with the first entry that has its last part.
    pub fn all_left_out(&mut self, paths: Vec<String>, unsupported: &[Unsupported]) {
        for path in paths {
            let name = path.rsplit('.').next().unwrap_or_default();
            let entry = unsupported.iter().find(|it| it.names.split_whitespace().any(|pattern| matches(pattern, name)));
            self.left_out(path, entry.map_or(NO_EFFECT, |entry| entry.instead));
        }
    }

    /// For a setting without which a pool is still of use. Only Terraform's part is forgiven, no mistake in the file.
    pub fn unless_computed<T>(&mut self, read: Result<T>, instead: &str) -> Result<Option<T>> {
        match read {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is::<Computed>() => {
                self.add(format!("not carried over: {error:#}. {instead}"));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = self.remarks.clone();
        for (instead, settings) in &self.left_out {
            lines.push(format!("not carried over: {}. {instead}", settings.join(", ")));
        }
        lines
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((beginning, end)) => name.starts_with(beginning) && name.ends_with(end),
        None => pattern == name,
    }
}
