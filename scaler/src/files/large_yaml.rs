//! Refuses what the YAML reader would have to hold in memory whole, at up to 200 times its size. No dump has such parts.

use anyhow::{Result, ensure};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// A smaller file fits into memory whatever it holds.
const FROM_MEBIBYTES: usize = 8;
/// Of all the mappings around one place. They are kept to find duplicates.
const MOST_KEYS: usize = 1_000_000;

enum Open {
    Sequence,
    /// With its keys and values so far.
    Mapping {
        nodes: usize,
    },
}

pub fn check(text: &str) -> Result<()> {
    if text.len() <= FROM_MEBIBYTES << 20 {
        return Ok(());
    }
    let (mut open, mut keys) = (Vec::new(), 0);
    // The reader itself reports mistakes in the syntax.
    for (event, place) in Parser::new_from_str(text).map_while(Result::ok) {
        let (opens, is_plain_key) = match event {
            Event::Scalar(text, style, _, tag) => {
                (None, tag.is_none() && (style != ScalarStyle::Plain || text != "<<"))
            }
            Event::Alias(_) => (None, false),
            Event::SequenceStart(..) => (Some(Open::Sequence), false),
            Event::MappingStart(..) => (Some(Open::Mapping { nodes: 0 }), false),
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some(Open::Mapping { nodes }) = open.pop() {
                    keys -= nodes.div_ceil(2);
                }
                continue;
            }
            _ => continue,
        };
        if let Some(Open::Mapping { nodes }) = open.last_mut() {
            if nodes.is_multiple_of(2) {
                let line = place.start.line();
                keys += 1;
                ensure!(keys <= MOST_KEYS, "line {line}: there are more than {MOST_KEYS} keys in one place");
                ensure!(
                    is_plain_key,
                    "line {line}: in a file of over {FROM_MEBIBYTES} MiB, every key must be text and none `<<`: split it"
                );
            }
            *nodes += 1;
        }
        open.extend(opens);
    }
    Ok(())
}
