//! What deserves a look in a pool that can buy all the same. Each sentence ends with the next step, after a colon.

use muster_shared::values::NameOrId;

use super::Stall;
use crate::{
    reasons::{Caution, Obstacle, Why, day},
    scene::Scene,
};

impl Stall<'_> {
    pub fn cautions(&self, scene: &Scene) -> Vec<Why<Caution>> {
        // Without a project, the scaler's defaults are not known.
        let Some(project) = scene.project else { return Vec::new() };
        let recipe = &self.recipe;
        let names_none = |names: &[NameOrId]| names.iter().all(|name| name.0.is_empty());
        let mut cautions = Vec::new();
        if (recipe.public_ipv4 || recipe.public_ipv6) && names_none(recipe.firewalls) {
            cautions.push(Caution::NoFirewall.because(
                "its servers are ordered with a public address and no firewall, so the kubelet's and the pod \
                 network's ports face the internet: set hetzner.firewalls, or the scaler's --firewalls",
            ));
        }
        if names_none(recipe.ssh_keys) {
            cautions.push(Caution::NoSshKey.because(
                "its servers are ordered with no SSH key, so Hetzner gives each a root password: \
                 set hetzner.sshKeys, or the scaler's --ssh-keys",
            ));
        }
        let images = self.all_offers().filter_map(|offer| recipe.image_in(project, offer.server_type.architecture));
        if let Some(end) = images.filter_map(|image| image.retires_at).min().filter(|end| !scene.has_passed(*end)) {
            cautions.push(Caution::ImageDeprecated.because(format!(
                "the image {} is deprecated, and cannot be ordered after {}: \
                 set hetzner.image, or the scaler's --image, to a newer one",
                recipe.image,
                day(end)
            )));
        }
        // If nothing else is left, the pool's Ready condition says so.
        if self.offers.iter().any(|offer| !offer.obstacle.as_ref().is_some_and(|why| why.reason.is_mismatch())) {
            for reason in [Obstacle::ImageTooLarge, Obstacle::OutsideNetworkZone] {
                let first =
                    self.all_offers().filter_map(|offer| offer.obstacle.as_ref()).find(|it| it.reason == reason);
                cautions.extend(first.map(|why| Caution::OffersRuledOut.because(&why.detail)));
            }
        }
        cautions
    }
}
