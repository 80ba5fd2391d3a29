//! The examples, with the application, the broker or both killed at every step. Afterwards their
//! tables must show that no money or stock was made or lost.

mod ordeal;

use std::collections::BTreeSet;

use self::ordeal::{INBOX, NOTIFIER, OUTBOX, Ordeal, PRODUCER};
use crate::world::Engine;

on_each_database!(
    the_flash_sale_conserves_stock_and_money,
    each_sign_up_earns_one_coupon,
    the_merchant_gets_what_the_customers_paid,
    transfers_conserve_money,
    a_saga_ends_with_all_its_steps_or_none,
    a_notice_is_delivered_or_becomes_a_dead_letter,
    a_second_instance_finishes_the_sagas_of_one_that_dies,
);

async fn the_flash_sale_conserves_stock_and_money<DB: Engine>() {
    let audit = async |sale: &Ordeal| {
        assert_eq!(sale.report, "Done: 12 kettles sold, 0 left, 360 in the till.");
        let buyers = sale.numbers("shop", "SELECT buyer FROM sale_orders").await;
        assert_eq!(buyers.len(), 12);
        assert_eq!(sale.numbers("shop", "SELECT remaining FROM sale_stock").await, [0]);
        let wallets =
            sale.numbers("payments", "SELECT balance FROM sale_wallets ORDER BY buyer").await;
        let due: Vec<_> =
            (0..20).map(|buyer| if buyers.contains(&buyer) { 70 } else { 100 }).collect();
        assert_eq!(wallets, due);
        assert_eq!(sale.numbers("payments", "SELECT balance FROM sale_till").await, [360]);
        assert_eq!(sale.dead_letters().await, [""; 0]);
    };
    Ordeal::each(DB::KIND, "flash-sale", &[PRODUCER, INBOX], audit).await;
}

async fn each_sign_up_earns_one_coupon<DB: Engine>() {
    let audit = async |site: &Ordeal| {
        assert_eq!(site.numbers("accounts", "SELECT COUNT(*) FROM signup_users").await, [12]);
        let each =
            site.numbers("coupons", "SELECT COUNT(*) FROM signup_coupons GROUP BY name").await;
        assert_eq!(each, [1; 12]);
        assert_eq!(site.numbers("coupons", "SELECT remaining FROM signup_budget").await, [940]);
        assert_eq!(site.dead_letters().await, [""; 0]);
    };
    Ordeal::each(DB::KIND, "sign-up", &[OUTBOX, INBOX], audit).await;
}

async fn the_merchant_gets_what_the_customers_paid<DB: Engine>() {
    let audit = async |shop: &Ordeal| {
        assert_eq!(shop.numbers("cards", "SELECT balance FROM merchant_customers").await, [2350]);
        assert_eq!(shop.numbers("ledger", "SELECT balance FROM merchant_balances").await, [7650]);
        assert_eq!(shop.numbers("ledger", "SELECT payments FROM merchant_balances").await, [300]);
        // A relay that was killed may have sent the garbled payment more than once.
        assert_eq!(BTreeSet::from_iter(shop.dead_letters().await), ["teahouse".to_owned()].into());
    };
    Ordeal::each(DB::KIND, "merchant", &[OUTBOX, INBOX], audit).await;
}

async fn transfers_conserve_money<DB: Engine>() {
    let audit = async |banks: &Ordeal| {
        assert_eq!(
            banks.report,
            "Done: 4 of 10 transfers went through; ada has 940 and bo has 1060."
        );
        for (bank, name, balance) in [("north", "ada", 940), ("south", "bo", 1060)] {
            let account = format!("FROM transfer_accounts WHERE name = '{name}'");
            assert_eq!(banks.numbers(bank, &format!("SELECT balance {account}")).await, [balance]);
            assert_eq!(banks.numbers(bank, &format!("SELECT held {account}")).await, [0]);
            let branches = |condition| {
                format!(
                    "SELECT number FROM transfer_branches \
                 WHERE bank = 'transfer-{bank}' AND {condition} ORDER BY number"
                )
            };
            assert_eq!(banks.numbers(bank, &branches("state = 'confirmed'")).await, [0, 1, 5, 6]);
            let tried_in_vain = branches("state IN ('cancelled', 'refused') AND tries > 0");
            assert_eq!(banks.numbers(bank, &tried_in_vain).await, [2, 3, 4, 7, 8, 9]);
            let tried_twice = branches("number % 5 IN (1, 3) AND tries = 2");
            assert_eq!(banks.numbers(bank, &tried_twice).await, [1, 3, 6, 8]);
        }
        assert_eq!(banks.dead_letters().await, [""; 0]);
    };
    Ordeal::each(DB::KIND, "transfer", &[OUTBOX, INBOX], audit).await;
}

async fn a_saga_ends_with_all_its_steps_or_none<DB: Engine>() {
    Ordeal::each(DB::KIND, "guild", &[OUTBOX, INBOX], audit_guild).await;
}

async fn a_second_instance_finishes_the_sagas_of_one_that_dies<DB: Engine>() {
    let mut guild = Ordeal::new(DB::KIND, "guild").await;
    let (mut first, mut second) = (guild.launch(), guild.launch());
    // Both work, until one is about to record that a step is done.
    let is_fatal = |step: &str| step.contains(r#"tag="done"}: about to commit"#);
    loop {
        tokio::select! {
            step = first.next_line() => if is_fatal(&step) { break } else { first.proceed().await },
            step = second.next_line() => if is_fatal(&step) {
                std::mem::swap(&mut first, &mut second);
                break;
            } else {
                second.proceed().await;
            },
        }
    }
    first.kill().await;
    guild.finish(&mut second, |_| None).await;
    audit_guild(&guild).await;
}

async fn audit_guild(guild: &Ordeal) {
    assert_eq!(guild.report, "Done: 3 players joined, and 6 got their fee back.");
    let joined = "SELECT player FROM guild_sagas WHERE state = 'joined' ORDER BY player";
    assert_eq!(guild.numbers("guild", joined).await, [0, 3, 6]);
    for (service, fees) in [("guild-club", 75), ("guild-leaderboard", 0), ("guild-chat", 0)] {
        let select = async |what: &str, table: &str, rest: &str| {
            let query = format!("SELECT {what} FROM {table} WHERE service = '{service}' {rest}");
            guild.numbers(service, &query).await
        };
        assert_eq!(select("player", "guild_places", "AND held = 1 ORDER BY 1").await, [0, 3, 6]);
        assert_eq!(select("free", "guild_services", "").await, [47]);
        assert_eq!(select("treasury", "guild_services", "").await, [fees]);
        assert_eq!(select("paid", "guild_places", "").await.iter().sum::<i64>(), fees);
    }
    assert_eq!(guild.dead_letters().await, [""; 0]);
}

async fn a_notice_is_delivered_or_becomes_a_dead_letter<DB: Engine>() {
    let audit = async |gateway: &Ordeal| {
        let accepted = gateway.numbers("merchant", "SELECT number FROM notice_accepted ORDER BY 1");
        assert_eq!(accepted.await, [0, 1, 3, 4, 6, 7]);
        let abandoned = "SELECT number FROM notice_payments WHERE notice = 'abandoned' ORDER BY 1";
        assert_eq!(gateway.numbers("gateway", abandoned).await, [2, 5, 8]);
        assert_eq!(gateway.dead_letters().await, ["payment-2", "payment-5", "payment-8"]);
    };
    Ordeal::each(DB::KIND, "notice", &[PRODUCER, NOTIFIER], audit).await;
}
