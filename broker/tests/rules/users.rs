//! Users, and commands that are authorised on a stored message.

use halfmoon::rules::{AsUser, ChangeUsers, Command, DeleteTopic, Refusal, UserRefusal};
use halfmoon_protocol::api::{Grant, NewUser, Permission, Scope};
use halfmoon_protocol::{Secret, Verdict};
use halfmoon_store::Source;

use crate::world::*;

fn user(name: &str, grants: Vec<Grant>) -> NewUser {
    NewUser { name: name.into(), secret: Secret::new("a long secret"), grants }
}

fn publisher(name: &str, topic: &str) -> NewUser {
    user(name, vec![Grant { permission: Permission::Publish, on: Scope::Topic(topic.into()) }])
}

fn world_with_users() -> World {
    let mut world = World::new();
    let root = user("root", vec![Grant::ADMINISTRATOR]);
    let users = vec![root, publisher("shop", TOPIC), publisher("clerk", "refunds")];
    world.apply(ChangeUsers::Add(users)).unwrap();
    world
}

fn is_denied(world: &mut World, user: &str, command: impl Into<Command>) -> bool {
    let command = AsUser { user: user.into(), command: Box::new(command.into()) };
    matches!(world.apply_command(Command::AsUser(command)), Err(Refusal::Denied(_)))
}

#[test]
fn a_verdict_needs_its_halfs_topic_at_every_age() {
    let mut world = world_with_users();
    let half = world.send_half("order");
    let (unknown, commit) =
        (half.settle(None, Source::Sender), half.settle(Some(Verdict::Commit), Source::Sender));
    let only_shop_may = |world: &mut World, age: &str| {
        assert!(is_denied(world, "clerk", commit.clone()), "{age}");
        assert!(is_denied(world, "nobody", commit.clone()), "{age}");
        assert!(!is_denied(world, "shop", unknown.clone()), "{age}");
    };
    only_shop_may(&mut world, "young");
    world.advance(MINUTE);
    world.crash_and_restart();
    only_shop_may(&mut world, "old");
    assert!(world.visible().is_empty());
    assert!(!is_denied(&mut world, "shop", commit.clone()));
    assert_eq!(world.visible(), ["order"]);
    only_shop_may(&mut world, "settled");
    world.apply(DeleteTopic(TOPIC.into())).unwrap();
    only_shop_may(&mut world, "with its topic gone");
}

#[test]
fn a_command_that_states_no_need_is_for_administrators() {
    let mut world = world_with_users();
    assert!(is_denied(&mut world, "shop", prepare("order")));
    assert!(!is_denied(&mut world, "root", prepare("order")));
}

#[test]
fn users_are_added_all_or_none() {
    let mut world = world_with_users();
    let short = NewUser { secret: Secret::new("short"), ..user("b", vec![]) };
    for bad in
        [user("shop", vec![]), user("a", vec![]), user("a:b", vec![]), user("", vec![]), short]
    {
        let refusal = world.apply(ChangeUsers::Add(vec![user("a", vec![]), bad])).unwrap_err();
        assert!(matches!(refusal, Refusal::User(_)), "{refusal}");
    }
    world.crash_and_restart();
    let removal = ChangeUsers::Remove { name: "a".into(), may_open: false };
    assert_eq!(world.apply(removal), Err(Refusal::User(UserRefusal::NotFound("a".into()))));
}
