use std::fs;

use super::container::{groups, lowest_limit};
use super::*;

/// Takes one unit after another until the account has to refuse.
fn fill(account: &Arc<Account>) -> Charge {
    let mut charge = account.charge(Resource::Memory, 0);
    while charge.pressure() < Pressure::Refuse {
        charge.set(charge.amount + 1);
    }
    charge
}

#[test]
fn one_service_gets_seven_tenths_and_leaves_room_for_the_others() {
    let budgets = Budgets::new(8000, 0);
    let heavy = fill(&budgets.open_account());
    assert_eq!(heavy.amount, 5600);

    let second = fill(&budgets.open_account());
    assert_eq!((second.amount, heavy.pressure()), (1120, Pressure::Shed));
    assert_eq!(budgets.open_account().pressure(Resource::Memory), Pressure::None);

    drop((heavy, second));
    assert_eq!(budgets.of(Resource::Memory).used(), 0);
}

#[test]
fn memory_that_nobody_was_charged_for_presses_on_the_heaviest_user() {
    let budgets = Budgets::new(8000, 0);
    let [heavy, light] = [1000, 10].map(|it| budgets.open_account().charge(Resource::Memory, it));
    budgets.of(Resource::Memory).measured(7500);
    assert_eq!((heavy.pressure(), light.pressure()), (Pressure::Shed, Pressure::None));

    drop(heavy);
    budgets.of(Resource::Memory).measured(9000);
    assert_eq!(light.pressure(), Pressure::None);
    assert!(light.account().must_shed());
}

#[test]
fn the_limit_is_the_lowest_on_the_way_up_in_either_version_of_control_groups() {
    let mount = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("pod/memory.max", "1000\n"),
        ("pod/memory.stat", "anon 1\nsock 70\nvmalloc 0\n"),
        ("pod/app/memory.max", "max\n"),
        ("memory/memory.limit_in_bytes", "2000\n"),
        ("statm", "9 0 1\n"),
    ] {
        let file = mount.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    let groups = |membership| groups(mount.path(), membership);
    let limit = |membership| lowest_limit(&groups(membership)).map(|(_, limit)| limit);

    assert_eq!(limit("0::/pod/app\n"), Some(1000));
    // A container of version 1 is told its path on the node, but sees only its own group.
    assert_eq!(limit("5:cpu:/pod\n4:memory:/kubepods/pod\n0::/\n"), Some(2000));
    assert_eq!(limit("0::/\n"), None);

    let gauge = MemoryGauge::of(&mount.path().join("statm"), &groups("0::/pod/app\n"));
    assert_eq!(gauge.unwrap().read(), 70);
}
