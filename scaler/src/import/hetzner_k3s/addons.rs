//! Cluster Autoscaler and the registry mirror, which were at the top of the file before they went under `addons`.

use anyhow::Result;
use muster_shared::resources::Registries;

use super::UNSUPPORTED;
use crate::import::{
    fields::Fields,
    flags,
    notes::Notes,
    registries,
    scale_down::{self, ScaleDownFlags},
};

/// What hetzner-k3s writes on each node since version 2. It has a node share the images of every registry.
const DEFAULT_REGISTRIES: &str = "mirrors: {'*': }";

pub fn read(
    notes: &mut Notes,
    file: &mut Fields,
    is_before_version_2: bool,
) -> Result<(ScaleDownFlags, Option<Registries>)> {
    let mut addons = file.section("addons")?;
    let arguments = file.texts("cluster_autoscaler_args")?.unwrap_or_default();
    let scale_down = ScaleDownFlags::from_flags(notes, flags::parse(&arguments))?;
    let mut text = None;
    let mut is_mirror_on = None;
    for place in [file, &mut addons] {
        let mut autoscaler = place.section("cluster_autoscaler")?;
        if autoscaler.boolean("enabled")? == Some(false) {
            notes.left_out(autoscaler.path_of("enabled"), "Muster scales every pool that has autoscaling enabled");
        }
        autoscaler.ignore(&["manifest_url", "local_manifest_path", "container_image_tag"]);
        notes.all_left_out(autoscaler.unread(), scale_down::UNSUPPORTED);

        let mut mirror = place.section("embedded_registry_mirror")?;
        is_mirror_on = mirror.boolean("enabled")?.or(is_mirror_on);
        text = mirror.verbatim("private_registry_config")?.or(text);
        notes.all_left_out(mirror.unread(), &[]);
    }
    notes.all_left_out(addons.unread(), UNSUPPORTED);

    if text.is_none() && is_mirror_on == Some(true) {
        text = Some(DEFAULT_REGISTRIES.into());
    }
    if text.is_none() && is_mirror_on.is_none() && !is_before_version_2 {
        notes.left_out(
            "hetzner-k3s's default registries.yaml",
            "New nodes take no part in the embedded mirror, until their NodeProfile has \
             `registries: {mirrors: {'*': {}}}`",
        );
    }
    let Some(text) = text else { return Ok((scale_down, None)) };
    Ok((scale_down, registries::unless_empty(registries::read(notes, "private_registry_config", &text)?)))
}
