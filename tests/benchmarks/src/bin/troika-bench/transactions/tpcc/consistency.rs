//! The standard's consistency conditions, by their numbers in its clause 3.3.2. The 11th holds only
//! before the first delivery, so it is checked with the deliveries counted in.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::de::DeserializeOwned;

use super::Tpcc;
use super::schema::*;
use crate::transactions::session::{BenchSession, with_prefix};

type Table<T> = BTreeMap<Vec<u32>, T>;

struct Tables {
    warehouses: Table<Warehouse>,
    districts: Table<District>,
    customers: Table<Customer>,
    history: Table<HistoryRow>,
    orders: Table<Order>,
    new_orders: Table<()>,
    lines: Table<OrderLine>,
}

async fn read<T: DeserializeOwned>(
    session: &mut BenchSession,
    table: &str,
) -> anyhow::Result<Table<T>> {
    let entries = session.range(with_prefix(key(table, &[]))).await?;
    session.abort().await?;
    entries.iter().map(|entry| Ok((numbers_of(entry)?, row_of(entry)?))).collect()
}

fn rows_with_prefix<'a, T>(
    table: &'a Table<T>,
    prefix: &'a [u32],
) -> impl Iterator<Item = (&'a Vec<u32>, &'a T)> {
    table.range(prefix.to_vec()..).take_while(move |(numbers, _)| numbers.starts_with(prefix))
}

impl Tpcc {
    /// Checks all conditions. No transaction may be running.
    pub async fn check(&self, session: &mut BenchSession) -> anyhow::Result<()> {
        let tables = Tables {
            warehouses: read(session, "warehouse").await?,
            districts: read(session, "district").await?,
            customers: read(session, "customer").await?,
            history: read(session, "history").await?,
            orders: read(session, "order").await?,
            new_orders: read(session, "new").await?,
            lines: read(session, "line").await?,
        };
        let initial_count = (WAREHOUSES * DISTRICTS * CUSTOMERS) as usize;
        ensure!(
            tables.orders.len() == initial_count + self.orders.get(),
            "the orders are not those acknowledged"
        );
        ensure!(
            tables.history.len() == initial_count + self.payments.get(),
            "the payments are not those acknowledged"
        );
        tables.check_warehouses_and_districts()?;
        tables.check_orders_and_customers()
    }
}

impl Tables {
    fn check_warehouses_and_districts(&self) -> anyhow::Result<()> {
        let paid = |place: &[u32]| {
            rows_with_prefix(&self.history, place).map(|(_, one)| one.amount).sum::<i64>()
        };
        for (at, warehouse) in &self.warehouses {
            check_condition(
                1,
                at,
                warehouse.ytd
                    == rows_with_prefix(&self.districts, at).map(|(_, one)| one.ytd).sum::<i64>(),
            )?;
            check_condition(8, at, warehouse.ytd == paid(at))?;
        }
        for (at, district) in &self.districts {
            let new: Vec<u32> =
                rows_with_prefix(&self.new_orders, at).map(|(numbers, ())| numbers[2]).collect();
            let last = rows_with_prefix(&self.orders, at).last().map(|(numbers, _)| numbers[2]);
            check_condition(
                2,
                at,
                last == Some(district.next_order - 1)
                    && (new.is_empty() || new.last().copied() == last),
            )?;
            check_condition(3, at, new.windows(2).all(|pair| pair[0] + 1 == pair[1]))?;
            let lines: u32 = rows_with_prefix(&self.orders, at).map(|(_, order)| order.lines).sum();
            check_condition(4, at, lines as usize == rows_with_prefix(&self.lines, at).count())?;
            check_condition(9, at, district.ytd == paid(at))?;
            let deliveries: u32 =
                rows_with_prefix(&self.customers, at).map(|(_, one)| one.deliveries).sum();
            check_condition(
                11,
                at,
                rows_with_prefix(&self.orders, at).count() - new.len()
                    == (DELIVERED + deliveries) as usize,
            )?;
        }
        Ok(())
    }

    fn check_orders_and_customers(&self) -> anyhow::Result<()> {
        let (mut delivered, mut paid) = (Table::<i64>::new(), Table::<i64>::new());
        for (at, order) in &self.orders {
            let lines: Vec<&OrderLine> =
                rows_with_prefix(&self.lines, at).map(|(_, line)| line).collect();
            check_condition(5, at, order.carrier.is_none() == self.new_orders.contains_key(at))?;
            check_condition(6, at, order.lines as usize == lines.len())?;
            check_condition(
                7,
                at,
                lines.iter().all(|line| line.is_delivered == order.carrier.is_some()),
            )?;
            let due: i64 =
                lines.iter().filter(|line| line.is_delivered).map(|line| line.amount).sum();
            *delivered.entry(vec![at[0], at[1], order.customer]).or_default() += due;
        }
        for HistoryRow { customer: ((warehouse, district), number), amount } in
            self.history.values()
        {
            *paid.entry(vec![*warehouse, *district, *number]).or_default() += amount;
        }
        for (at, customer) in &self.customers {
            let [delivered, paid] =
                [&delivered, &paid].map(|sums| sums.get(at).copied().unwrap_or(0));
            check_condition(10, at, customer.balance == delivered - paid)?;
            check_condition(12, at, customer.balance + customer.ytd_payment == delivered)?;
        }
        Ok(())
    }
}

fn check_condition(condition: u8, at: &[u32], is_met: bool) -> anyhow::Result<()> {
    ensure!(is_met, "TPC-C's condition {condition} does not hold at {at:?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use troika_api::txn::{Entry, Step};

    use super::*;
    use crate::transactions::Rng;
    use crate::transactions::tpcc::population::fill_district;

    fn table<T: DeserializeOwned>(puts: &[Step], name: &str) -> Table<T> {
        let row = |step: &Step| {
            let Step::Put(put) = step else { panic!() };
            let entry = Entry { key: put.key.clone(), value: put.value.clone() };
            let is_own = entry.key.0.starts_with(key(name, &[]).as_bytes());
            is_own.then(|| (numbers_of(&entry).unwrap(), row_of(&entry).unwrap()))
        };
        puts.iter().filter_map(row).collect()
    }

    fn first<T>(table: &mut Table<T>) -> &mut T {
        table.values_mut().next().unwrap()
    }

    #[test]
    fn each_condition_detects_a_violation() {
        let mut puts = Vec::new();
        fill_district(&mut Rng::seed_from_u64(0), (0, 0), &mut puts);
        let verdict = |damage: fn(&mut Tables)| {
            let mut districts: Table<District> = table(&puts, "district");
            let warehouse = Warehouse { tax: 0, ytd: first(&mut districts).ytd, filler: filler(0) };
            let mut tables = Tables {
                warehouses: [(vec![0], warehouse)].into(),
                districts,
                customers: table(&puts, "customer"),
                history: table(&puts, "history"),
                orders: table(&puts, "order"),
                new_orders: table(&puts, "new"),
                lines: table(&puts, "line"),
            };
            damage(&mut tables);
            let checked = tables
                .check_warehouses_and_districts()
                .and_then(|()| tables.check_orders_and_customers());
            checked.map_err(|error| error.to_string())
        };
        assert_eq!(verdict(|_| ()), Ok(()));
        let faults: [fn(&mut Tables); 12] = [
            |all| first(&mut all.districts).ytd += 1,
            |all| first(&mut all.districts).next_order += 1,
            |all| _ = all.new_orders.remove(&vec![0, 0, DELIVERED + 1]),
            |all| _ = all.lines.pop_first(),
            |all| first(&mut all.orders).carrier = None,
            |all| {
                first(&mut all.orders).lines += 1;
                all.orders.values_mut().last().unwrap().lines -= 1;
            },
            |all| first(&mut all.lines).is_delivered = false,
            |all| first(&mut all.history).amount += 1,
            |all| {
                let (_, payment) = all.history.pop_first().unwrap();
                all.history.insert(vec![0, 1, 0], payment);
            },
            |all| first(&mut all.customers).balance += 1,
            |all| first(&mut all.customers).deliveries += 1,
            |all| first(&mut all.customers).ytd_payment += 1,
        ];
        for (condition, fault) in (1..).zip(faults) {
            let error = verdict(fault).unwrap_err();
            assert!(error.contains(&format!("condition {condition} ")), "{condition}: {error}");
        }
    }
}
