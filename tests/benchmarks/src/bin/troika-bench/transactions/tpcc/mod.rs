//! TPC-C's five transactions in their usual mix, without thinking time. This is no audited result.

mod consistency;
mod population;
mod procedures;
mod schema;

use std::cell::Cell;

use rand::RngExt;

pub use self::population::contents;
use self::procedures::{CustomerSelector, Purchase};
use self::schema::{CUSTOMERS, DISTRICTS, DistrictId, ITEMS, LAST_NAMES, WAREHOUSES};
use super::session::{AttemptError, BenchSession};
use super::{Rng, Workload};

/// Counts the orders and payments that one system has acknowledged.
#[derive(Default)]
pub struct Tpcc {
    orders: Cell<usize>,
    payments: Cell<usize>,
    payments_generated: Cell<u32>,
}

pub enum TpccInput {
    NewOrder(DistrictId, u32, Vec<Purchase>),
    Payment { at: DistrictId, number: u32, from: (DistrictId, CustomerSelector), amount: i64 },
    OrderStatus(DistrictId, CustomerSelector),
    Delivery { warehouse: u32, carrier: u32 },
    StockLevel(DistrictId, u32),
}

/// The standard's NURand.
fn nurand(rng: &mut Rng, mask: u32, count: u32) -> u32 {
    (rng.random_range(0..=mask) | rng.random_range(0..count)) % count
}

fn customer_selector(rng: &mut Rng) -> CustomerSelector {
    match rng.random_ratio(60, 100) {
        true => CustomerSelector::Named(nurand(rng, 31, LAST_NAMES)),
        false => CustomerSelector::Numbered(nurand(rng, 127, CUSTOMERS)),
    }
}

impl Workload for Tpcc {
    type Input = TpccInput;

    fn generate(&self, rng: &mut Rng, client: usize) -> TpccInput {
        let warehouse = client as u32 % WAREHOUSES;
        let place = (warehouse, rng.random_range(0..DISTRICTS));
        let remote = |rng: &mut Rng| (warehouse + rng.random_range(1..WAREHOUSES)) % WAREHOUSES;
        match rng.random_range(0..100) {
            0..45 => {
                let purchases = (0..rng.random_range(5..=15)).map(|_| Purchase {
                    item: nurand(rng, 1023, ITEMS),
                    supplier: if rng.random_ratio(1, 100) { remote(rng) } else { warehouse },
                    quantity: rng.random_range(1..=10),
                });
                let mut purchases: Vec<_> = purchases.collect();
                if let Some(last) = purchases.last_mut().filter(|_| rng.random_ratio(1, 100)) {
                    last.item = ITEMS;
                }
                TpccInput::NewOrder(place, nurand(rng, 127, CUSTOMERS), purchases)
            }
            45..88 => {
                let home = if rng.random_ratio(15, 100) {
                    (remote(rng), rng.random_range(0..DISTRICTS))
                } else {
                    place
                };
                let number =
                    CUSTOMERS + self.payments_generated.replace(self.payments_generated.get() + 1);
                TpccInput::Payment {
                    at: place,
                    number,
                    from: (home, customer_selector(rng)),
                    amount: rng.random_range(100..=500_000),
                }
            }
            88..92 => TpccInput::OrderStatus(place, customer_selector(rng)),
            92..96 => TpccInput::Delivery { warehouse, carrier: rng.random_range(1..=10) },
            _ => TpccInput::StockLevel(place, rng.random_range(10..=20)),
        }
    }

    async fn attempt(
        &self,
        session: &mut BenchSession,
        input: &TpccInput,
    ) -> Result<(), AttemptError> {
        match *input {
            TpccInput::NewOrder(place, customer, ref purchases) => {
                let is_placed = procedures::new_order(session, place, customer, purchases).await?;
                self.orders.update(|orders| orders + usize::from(is_placed));
            }
            TpccInput::Payment { at, number, from, amount } => {
                procedures::payment(session, at, number, from, amount).await?;
                self.payments.update(|payments| payments + 1);
            }
            TpccInput::OrderStatus(place, customer_selector) => {
                procedures::order_status(session, place, customer_selector).await?
            }
            TpccInput::Delivery { warehouse, carrier } => {
                procedures::delivery(session, warehouse, carrier).await?
            }
            TpccInput::StockLevel(place, threshold) => {
                _ = procedures::stock_level(session, place, threshold).await?
            }
        }
        Ok(())
    }
}
