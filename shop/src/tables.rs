//! The shop's tables and their columns.

use crate::values::Kind::{self, *};
use crate::words;

/// A table of the shop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Table {
    Products,
    Sellers,
    Categories,
}

impl Table {
    /// In the order of the load: each after the tables that it refers to.
    pub const ALL: [Self; 3] = [Self::Categories, Self::Sellers, Self::Products];

    pub fn name(self) -> &'static str {
        match self {
            Self::Products => "products",
            Self::Sellers => "sellers",
            Self::Categories => "categories",
        }
    }

    /// Every column but the key.
    pub(crate) fn columns(self) -> &'static [Column] {
        match self {
            Self::Products => PRODUCTS,
            Self::Sellers => SELLERS,
            Self::Categories => CATEGORIES,
        }
    }
}

pub(crate) struct Column {
    pub name: &'static str,
    pub kind: Kind,
    pub null_percent: u8,
    /// The column's share of a night's edits, relative to the others.
    pub edit_weight: u32,
}

const fn column(name: &'static str, kind: Kind) -> Column {
    Column { name, kind, null_percent: 0, edit_weight: 0 }
}

impl Column {
    const fn nullable(self, null_percent: u8) -> Self {
        Self { null_percent, ..self }
    }

    const fn edited(self, edit_weight: u32) -> Self {
        Self { edit_weight, ..self }
    }
}

const PRODUCTS: &[Column] = &[
    column("seller_id", SellerId).edited(1),
    column("category_id", CategoryId).edited(1),
    column("sku", Code { prefix: "SKU-", digits: 8 }),
    column("barcode", Code { prefix: "880", digits: 10 }).nullable(20),
    column("title", Words { from: words::ENGLISH, count: (3, 6) }).edited(4),
    column("title_local", Words { from: words::CJK, count: (2, 5) }).nullable(10).edited(2),
    column("summary", Words { from: words::ENGLISH, count: (16, 30) }).nullable(5).edited(2),
    column("brand", OneOf(words::NAMES)),
    column("model", Code { prefix: "M", digits: 4 }).nullable(30),
    column("color", OneOf(&["black", "white", "grey", "navy", "red", "green", "beige", "pink"])).nullable(15),
    column("size", OneOf(&["M", "L", "S", "XL", "XS", "free"])).nullable(40),
    column("material", OneOf(&["cotton", "steel", "plastic", "wood", "glass", "wool", "paper"])).nullable(25),
    column("origin", OneOf(words::COUNTRIES)),
    column("locale", OneOf(&["ko-KR", "ja-JP", "en-US", "zh-TW"])),
    column("currency", OneOf(&["USD", "KRW", "JPY", "EUR"])),
    column("status", OneOf(&["live", "sold_out", "paused", "review"])).edited(5),
    column("grade", OneOf(&["new", "refurbished", "used"])),
    column("image", Code { prefix: "img/", digits: 12 }).edited(2),
    column("keywords", Words { from: words::CJK, count: (1, 3) }).nullable(30).edited(1),
    column("price", Price).edited(30),
    column("list_price", Price).edited(4),
    column("cost", Price).nullable(35).edited(2),
    column("ship_fee", Decimal { precision: 8, scale: 2, below: 1_500 }).edited(2),
    column("tax_rate", Decimal { precision: 5, scale: 4, below: 2_000 }),
    column("discount", Int { below: 60 }).nullable(60).edited(6),
    column("points", Int { below: 500 }).edited(2),
    column("stock", Int { below: 2_000 }).edited(25),
    column("reserved", Int { below: 40 }).edited(4),
    column("min_order", Int { below: 4 }),
    column("max_order", Int { below: 100 }).nullable(50),
    column("sold", Int { below: 50_000 }).edited(6),
    column("views", Int { below: 1_000_000 }).edited(6),
    column("likes", Int { below: 5_000 }).edited(3),
    column("reviews", Int { below: 3_000 }).edited(4),
    column("rating", Double { tenths_below: 51 }).nullable(20).edited(4),
    column("weight_g", Int { below: 20_000 }),
    column("width_cm", Double { tenths_below: 1_200 }).nullable(10),
    column("height_cm", Double { tenths_below: 1_200 }).nullable(10),
    column("depth_cm", Double { tenths_below: 800 }).nullable(10),
    column("warehouse", Int { below: 30 }).edited(1),
    column("carrier", OneOf(&["post", "express", "freight", "pickup"])).edited(1),
    column("lead_days", Int { below: 14 }).edited(2),
    column("return_days", Int { below: 31 }),
    column("warranty", Int { below: 37 }).nullable(50),
    column("hs_code", Code { prefix: "", digits: 6 }).nullable(40),
    column("active", Flag { percent: 92 }).edited(3),
    column("adult", Flag { percent: 2 }),
    column("fragile", Flag { percent: 15 }),
    column("free_ship", Flag { percent: 45 }).edited(2),
    column("gift_wrap", Flag { percent: 20 }),
    column("imported", Flag { percent: 30 }),
    column("featured", Flag { percent: 5 }).nullable(10).edited(1),
    column("badge", OneOf(&["best", "new", "人気", "특가", "限定"])).nullable(70).edited(2),
    column("note", Words { from: words::ENGLISH, count: (2, 5) }).nullable(85).edited(1),
    column("created_at", Timestamp),
    column("listed_at", Timestamp).nullable(5),
    column("checked_at", Timestamp).nullable(60).edited(1),
    column("updated_by", Actor),
    column("synced_at", SyncTime),
];

const SELLERS: &[Column] = &[
    column("name", Words { from: words::NAMES, count: (2, 3) }),
    column("country", OneOf(words::COUNTRIES)),
    column("tier", OneOf(&["basic", "silver", "gold"])),
    column("commission", Decimal { precision: 5, scale: 4, below: 1_500 }),
    column("joined_at", Timestamp),
    column("updated_by", Actor),
];

const CATEGORIES: &[Column] = &[
    column("name", Words { from: words::ENGLISH, count: (1, 2) }),
    column("department", OneOf(&["home", "fashion", "tech", "food", "outdoor", "beauty", "toys", "books"])),
    column("updated_by", Actor),
];
