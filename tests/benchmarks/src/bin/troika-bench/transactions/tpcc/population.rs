//! Generates the initial contents of the tables.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use troika_api::txn::Step;

use super::schema::*;
use crate::transactions::Rng;

const FIRST_PAYMENT: i64 = 1000;

pub fn contents() -> Vec<Step> {
    let (mut rng, mut puts) = (Rng::seed_from_u64(0), Vec::new());
    for item in 0..ITEMS {
        puts.push(store(
            "item",
            &[item],
            &ItemRow { price: rng.random_range(100..=10_000), filler: filler(60) },
        ));
    }
    for warehouse in 0..WAREHOUSES {
        let ytd = FIRST_PAYMENT * i64::from(CUSTOMERS * DISTRICTS);
        puts.push(store(
            "warehouse",
            &[warehouse],
            &Warehouse { tax: rng.random_range(0..=2000), ytd, filler: filler(70) },
        ));
        for item in 0..ITEMS {
            let stock = Stock {
                quantity: rng.random_range(10..=100),
                ytd: 0,
                orders: 0,
                remote_orders: 0,
                filler: filler(280),
            };
            puts.push(store("stock", &[warehouse, item], &stock));
        }
        (0..DISTRICTS)
            .for_each(|district| fill_district(&mut rng, (warehouse, district), &mut puts));
    }
    puts
}

pub fn fill_district(
    rng: &mut Rng,
    place @ (warehouse, district): DistrictId,
    puts: &mut Vec<Step>,
) {
    let ytd = FIRST_PAYMENT * i64::from(CUSTOMERS);
    let row = District {
        tax: rng.random_range(0..=2000),
        ytd,
        next_order: CUSTOMERS,
        filler: filler(70),
    };
    puts.push(store("district", &[warehouse, district], &row));
    let mut customers: Vec<u32> = (0..CUSTOMERS).collect();
    for &number in &customers {
        let customer = Customer {
            balance: -FIRST_PAYMENT,
            ytd_payment: FIRST_PAYMENT,
            payments: 1,
            deliveries: 0,
            filler: filler(550),
        };
        puts.extend([
            store("customer", &[warehouse, district, number], &customer),
            store("name", &[warehouse, district, number % LAST_NAMES, number], &()),
            store(
                "history",
                &[warehouse, district, number],
                &HistoryRow { customer: (place, number), amount: FIRST_PAYMENT },
            ),
        ]);
    }
    customers.shuffle(rng);
    for (number, customer) in (0..).zip(customers) {
        let is_delivered = number < DELIVERED;
        let order = Order {
            customer,
            carrier: is_delivered.then(|| rng.random_range(1..=10)),
            lines: rng.random_range(5..=15),
        };
        puts.extend(place_order(place, number, &order));
        for line in 0..order.lines {
            let amount = if is_delivered { 0 } else { rng.random_range(1..1_000_000) };
            let row = OrderLine {
                item: rng.random_range(0..ITEMS),
                supplier: warehouse,
                quantity: 5,
                amount,
                is_delivered,
                filler: filler(24),
            };
            puts.push(store("line", &[warehouse, district, number, line], &row));
        }
    }
}
