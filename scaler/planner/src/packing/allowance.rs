use muster_shared::values::Money;

pub type LimitId = usize;

/// What is left under one limit.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub servers: usize,
    pub money: Option<Money>,
}

/// What may still be bought. Each purchase counts against the limits that it names.
#[derive(Clone, Debug, Default)]
pub struct Allowance(pub Vec<Limit>);

impl Limit {
    pub fn permits(&self, price: Money) -> bool {
        self.servers > 0 && self.money.is_none_or(|money| price <= money)
    }
}

impl Allowance {
    pub fn permits(&self, limits: &[LimitId], price: Money) -> bool {
        limits.iter().all(|&limit| self.0[limit].permits(price))
    }

    pub fn spend(&mut self, limits: &[LimitId], price: Money) {
        for &limit in limits {
            let Limit { servers, money } = self.0[limit];
            self.0[limit] =
                Limit { servers: servers.saturating_sub(1), money: money.map(|left| left.saturating_sub(price)) };
        }
    }

    /// Undoes a permitted [`Self::spend`].
    pub fn refund(&mut self, limits: &[LimitId], price: Money) {
        for &limit in limits {
            let Limit { servers, money } = self.0[limit];
            self.0[limit] = Limit { servers: servers + 1, money: money.map(|left| left + price) };
        }
    }
}
