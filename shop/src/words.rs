//! The vocabulary of generated text. No word needs escaping in JSON.

/// Words of titles and descriptions, the commonest first.
#[rustfmt::skip]
pub(crate) const ENGLISH: &[&str] = &[
    "with", "set", "for", "and", "pack", "new", "soft", "light", "mini", "large", "classic", "cotton", "steel",
    "wireless", "home", "travel", "kids", "premium", "portable", "organic", "bag", "case", "cup", "lamp",
    "chair", "desk", "shirt", "jacket", "shoes", "socks", "towel", "pillow", "blanket", "kettle", "pan",
    "knife", "bowl", "plate", "bottle", "mug", "cable", "charger", "speaker", "keyboard", "mouse", "monitor",
    "stand", "holder", "cover", "filter", "brush", "mirror", "clock", "frame", "basket", "shelf", "hook", "tea",
    "coffee", "rice", "honey", "sauce", "snack", "noodle", "pepper", "ginger", "citrus", "berry", "almond",
    "cocoa", "vanilla", "matcha", "sesame", "seaweed", "tent", "stove", "lantern", "rope", "helmet", "glove",
    "boot", "paddle", "compass", "flask", "hammock", "cooler", "backpack", "poncho", "whistle", "map",
    "notebook", "pencil", "marker", "eraser", "stapler", "folder", "sticker", "ribbon", "puzzle", "robot",
    "doll", "block", "kite", "marble", "drum", "flute", "serum", "lotion", "cleanser", "shampoo", "balm",
    "mask", "comb", "razor", "candle", "soap", "sponge", "tissue", "diffuser", "perfume", "polish", "slim",
    "round", "square", "folding", "compact", "sturdy", "quiet", "warm", "cool", "dry", "fresh", "smooth",
    "matte", "glossy", "woven", "padded", "lined", "handmade", "washable", "reusable", "adjustable", "magnetic",
    "ceramic", "bamboo", "linen", "leather", "walnut", "copper", "silicone", "canvas", "denim", "daily",
    "indoor", "outdoor", "kitchen", "office", "garden", "winter", "summer", "spring", "autumn", "morning",
    "night", "family", "studio", "vintage", "modern", "natural", "deluxe", "basic", "double", "triple", "extra",
    "ultra", "fast", "gentle", "bright", "deep", "wide", "tall", "short", "heavy", "café", "crème",
];

/// Korean, Japanese and Chinese words.
#[rustfmt::skip]
pub(crate) const CJK: &[&str] = &[
    "무선", "키보드", "감귤", "텀블러", "노트", "가방", "의자", "조명", "수건", "베개", "냄비", "접시",
    "충전기", "거울", "시계", "선물", "여름", "겨울", "국내산", "대용량", "초경량", "접이식", "친환경",
    "무료배송", "抹茶", "鉄瓶", "風鈴", "手ぬぐい", "弁当箱", "湯のみ", "座布団", "文房具", "収納", "軽量",
    "防水", "限定", "人気", "国産", "送料無料", "セット", "タオル", "ケース", "ライト", "ボトル", "おしゃれ",
    "かわいい", "茶具", "保溫杯", "雨傘", "枕頭", "背包", "耳機", "檯燈", "圍巾", "陶瓷", "竹製", "手工",
    "經典", "新款", "便攜", "家用", "戶外", "🍵", "🌸",
];

/// Parts of the names of brands and sellers.
#[rustfmt::skip]
pub(crate) const NAMES: &[&str] = &[
    "Hanbit", "Sakura", "Alder", "Birch", "Cedar", "Dune", "Ember", "Fjord", "Grove", "Harbor", "Iris",
    "Juniper", "Kestrel", "Lotus", "Maple", "Nimbus", "Orchid", "Pebble", "Quill", "Ridge", "Sable", "Tundra",
    "Umber", "Vale", "Willow", "Yarrow", "Zephyr", "Müller", "Atelier", "Works", "Goods", "Supply", "Trading",
    "Market", "Studio", "House", "한빛", "달빛", "상회", "공방", "さくら", "雑貨店", "商店", "百貨",
];

/// Country codes.
#[rustfmt::skip]
pub(crate) const COUNTRIES: &[&str] = &[
    "KR", "JP", "CN", "US", "VN", "DE", "TW", "IT", "IE", "FR",
];

/// Who edits rows.
#[rustfmt::skip]
pub(crate) const ACTORS: &[&str] = &[
    "feed", "pricing-bot", "minji", "haruto", "seojun", "yui", "wei", "aoife", "lukas", "finance", "support",
    "catalog-team",
];
