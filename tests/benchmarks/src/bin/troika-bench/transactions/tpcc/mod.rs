//! TPC-C's five transactions in their usual mix, without thinking time. This is no audited result.

mod consistency;
mod population;
mod procedures;
mod schema;

use std::cell::Cell;

use rand::RngExt;

pub use self::population::contents;
use self::procedures::{Purchase, Who};
use self::schema::{CUSTOMERS, DISTRICTS, ITEMS, LAST_NAMES, Place, WAREHOUSES};
use super::session::{Session, Stop};
use super::{Rng, Workload};

/// What one system has acknowledged.
#[derive(Default)]
pub struct Tpcc {
    orders: Cell<usize>,
    payments: Cell<usize>,
    payments_drawn: Cell<u32>,
}

pub enum Input {
    NewOrder(Place, u32, Vec<Purchase>),
    Payment { at: Place, number: u32, from: (Place, Who), amount: i64 },
    OrderStatus(Place, Who),
    Delivery { warehouse: u32, carrier: u32 },
    StockLevel(Place, u32),
}

/// The standard's NURand.
fn skewed(rng: &mut Rng, mask: u32, count: u32) -> u32 {
    (rng.random_range(0..=mask) | rng.random_range(0..count)) % count
}

fn who(rng: &mut Rng) -> Who {
    match rng.random_ratio(60, 100) {
        true => Who::Named(skewed(rng, 31, LAST_NAMES)),
        false => Who::Numbered(skewed(rng, 127, CUSTOMERS)),
    }
}

impl Workload for Tpcc {
    type Input = Input;

    fn draw(&self, rng: &mut Rng, client: usize) -> Input {
        let warehouse = client as u32 % WAREHOUSES;
        let place = (warehouse, rng.random_range(0..DISTRICTS));
        let remote = |rng: &mut Rng| (warehouse + rng.random_range(1..WAREHOUSES)) % WAREHOUSES;
        match rng.random_range(0..100) {
            0..45 => {
                let purchases = (0..rng.random_range(5..=15)).map(|_| Purchase {
                    item: skewed(rng, 1023, ITEMS),
                    supplier: if rng.random_ratio(1, 100) { remote(rng) } else { warehouse },
                    quantity: rng.random_range(1..=10),
                });
                let mut purchases: Vec<_> = purchases.collect();
                if let Some(last) = purchases.last_mut().filter(|_| rng.random_ratio(1, 100)) {
                    last.item = ITEMS;
                }
                Input::NewOrder(place, skewed(rng, 127, CUSTOMERS), purchases)
            }
            45..88 => {
                let home = if rng.random_ratio(15, 100) {
                    (remote(rng), rng.random_range(0..DISTRICTS))
                } else {
                    place
                };
                let number = CUSTOMERS + self.payments_drawn.replace(self.payments_drawn.get() + 1);
                Input::Payment {
                    at: place,
                    number,
                    from: (home, who(rng)),
                    amount: rng.random_range(100..=500_000),
                }
            }
            88..92 => Input::OrderStatus(place, who(rng)),
            92..96 => Input::Delivery { warehouse, carrier: rng.random_range(1..=10) },
            _ => Input::StockLevel(place, rng.random_range(10..=20)),
        }
    }

    async fn attempt(&self, session: &mut Session, input: &Input) -> Result<(), Stop> {
        match *input {
            Input::NewOrder(place, customer, ref purchases) => {
                let is_placed = procedures::new_order(session, place, customer, purchases).await?;
                self.orders.update(|orders| orders + usize::from(is_placed));
            }
            Input::Payment { at, number, from, amount } => {
                procedures::payment(session, at, number, from, amount).await?;
                self.payments.update(|payments| payments + 1);
            }
            Input::OrderStatus(place, who) => procedures::order_status(session, place, who).await?,
            Input::Delivery { warehouse, carrier } => {
                procedures::delivery(session, warehouse, carrier).await?
            }
            Input::StockLevel(place, threshold) => {
                _ = procedures::stock_level(session, place, threshold).await?
            }
        }
        Ok(())
    }
}
