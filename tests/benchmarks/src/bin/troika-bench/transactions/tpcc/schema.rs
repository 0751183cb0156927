//! TPC-C's tables as keys, with rows in JSON. Money is in cents. Columns that no transaction
//! computes with are one filler of their usual length.

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_api::txn::{Entry, Step, StepResult, Value};

use crate::transactions::session::put;

pub const WAREHOUSES: u32 = 10;
pub const DISTRICTS: u32 = 10;
/// `ITEMS` and `CUSTOMERS` are a tenth of the standard's values.
pub const ITEMS: u32 = 10_000;
/// The number of customers, and of initial orders, in each district.
pub const CUSTOMERS: u32 = 300;
/// How many of a district's initial orders are already delivered.
pub const DELIVERED: u32 = CUSTOMERS * 7 / 10;
pub const LAST_NAMES: u32 = CUSTOMERS / 3;

/// A warehouse and one of its districts.
pub type DistrictId = (u32, u32);

#[derive(Serialize, Deserialize)]
pub struct Warehouse {
    pub tax: u32,
    pub ytd: i64,
    pub filler: String,
}

#[derive(Serialize, Deserialize)]
pub struct District {
    pub tax: u32,
    pub ytd: i64,
    pub next_order: u32,
    pub filler: String,
}

#[derive(Serialize, Deserialize)]
pub struct Customer {
    pub balance: i64,
    pub ytd_payment: i64,
    pub payments: u32,
    pub deliveries: u32,
    pub filler: String,
}

#[derive(Serialize, Deserialize)]
pub struct HistoryRow {
    pub customer: (DistrictId, u32),
    pub amount: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub customer: u32,
    pub carrier: Option<u32>,
    pub lines: u32,
}

#[derive(Serialize, Deserialize)]
pub struct OrderLine {
    pub item: u32,
    pub supplier: u32,
    pub quantity: u32,
    pub amount: i64,
    pub is_delivered: bool,
    pub filler: String,
}

#[derive(Serialize, Deserialize)]
pub struct ItemRow {
    pub price: i64,
    pub filler: String,
}

#[derive(Serialize, Deserialize)]
pub struct Stock {
    pub quantity: u32,
    pub ytd: u32,
    pub orders: u32,
    pub remote_orders: u32,
    pub filler: String,
}

/// Builds a row's key, which is also the prefix of keys that have further numbers.
pub fn key(table: &str, numbers: &[u32]) -> String {
    numbers.iter().fold(format!("{table}/"), |key, number| format!("{key}{number:08x}/"))
}

pub fn numbers_of(entry: &Entry) -> anyhow::Result<Vec<u32>> {
    let parts = str::from_utf8(&entry.key.0)?.split_terminator('/').skip(1);
    Ok(parts.map(|part| u32::from_str_radix(part, 16)).collect::<Result<_, _>>()?)
}

pub fn last_number_of(entry: &Entry) -> anyhow::Result<u32> {
    numbers_of(entry)?.pop().context("a key without a number")
}

pub fn store(table: &str, numbers: &[u32], row: &impl Serialize) -> Step {
    put(key(table, numbers), serde_json::to_string(row).unwrap_or_default())
}

pub fn filler(bytes: usize) -> String {
    "x".repeat(bytes)
}

pub fn row_of<T: DeserializeOwned>(entry: &Entry) -> anyhow::Result<T> {
    Ok(serde_json::from_slice(&entry.value.0)?)
}

pub fn optional_row<T: DeserializeOwned>(result: Option<StepResult>) -> anyhow::Result<Option<T>> {
    let Some(StepResult::Value(Value { value })) = result else { bail!("{result:?} is no value") };
    Ok(value.map(|value| serde_json::from_slice(&value.0)).transpose()?)
}

pub fn row<T: DeserializeOwned>(result: Option<StepResult>) -> anyhow::Result<T> {
    optional_row(result)?.context("a row is missing")
}

/// The order number is inverted in the index, so that a customer's latest order sorts first.
pub fn place_order((warehouse, district): DistrictId, number: u32, order: &Order) -> Vec<Step> {
    let mut puts = vec![
        store("order", &[warehouse, district, number], order),
        store("latest", &[warehouse, district, order.customer, !number], &()),
    ];
    puts.extend(order.carrier.is_none().then(|| store("new", &[warehouse, district, number], &())));
    puts
}
