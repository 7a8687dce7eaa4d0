//! Command lines as flags with their values.

/// Each flag's name without dashes, and its value, whether `=` or a space is between them. A flag alone is `true`.
/// An argument may be a whole command line, as after a shell's `-c`.
pub fn parse(arguments: &[String]) -> Vec<(String, String)> {
    let mut words = arguments.iter().flat_map(|it| shlex::split(it).unwrap_or_else(|| vec![it.clone()])).peekable();
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        // Short flags are the shell's, or set the log level.
        let Some(flag) = word.strip_prefix("--").filter(|flag| !flag.is_empty()) else { continue };
        let (name, value) = match flag.split_once('=') {
            Some((name, value)) => (name, value.into()),
            None => (flag, words.next_if(|next| !next.starts_with('-') || takes_flag(flag)).unwrap_or("true".into())),
        };
        // Kubernetes' programs take either spelling.
        flags.push((name.replace('_', "-"), value));
    }
    flags
}

/// Such as k3s's `--kubelet-arg`, whose value may begin with dashes.
fn takes_flag(name: &str) -> bool {
    name.ends_with("-arg")
}
