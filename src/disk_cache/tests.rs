use std::time::{Duration, SystemTime};

use super::*;
use crate::DeviceKind;

fn write(cache: &DiskCache, key: &str, contents: &[u8]) -> PathBuf {
    cache.write(key, contents.into());
    cache.finish(Instant::now() + Duration::from_secs(60));
    cache.locate(key).unwrap().0
}

#[test]
fn an_entry_that_is_changed_cut_or_renamed_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    let cache = DiskCache::in_folder(folder.path());
    let [path, other] = ["one", "other"].map(|key| write(&cache, key, key.as_bytes()));
    let whole = fs::read(&path).unwrap();
    let flipped = (0..whole.len()).map(|at| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat());
    let cut = (0..whole.len()).map(|len| whole[..len].to_vec());
    for damaged in flipped.chain(cut).chain([[&whole[..], &[0]].concat(), fs::read(other).unwrap()]) {
        fs::write(&path, damaged).unwrap();
        assert_eq!(cache.read("one"), None);
    }
    write(&cache, "one", b"again");
    assert_eq!(cache.read("one").unwrap(), b"again");
}

#[test]
fn an_entry_serves_only_its_own_device_driver_and_compiler() {
    let folder = tempfile::tempdir().unwrap();
    let own = DeviceInfo {
        backend: Backend::Vulkan,
        driver: "1".into(),
        ..DeviceInfo::baseline(DeviceKind::Discrete)
    };
    let open = |device: &DeviceInfo, compiler| DiskCache::new(Some(folder.path().into()), device, compiler);
    let changed = |change: fn(&mut DeviceInfo)| {
        let mut device = own.clone();
        change(&mut device);
        open(&device, TypeId::of::<u8>()).read("key")
    };
    write(&open(&own, TypeId::of::<u8>()), "key", b"kept");
    assert_eq!(changed(|device| (device.index, device.budget_bytes) = (3, Some(1))).unwrap(), b"kept");
    assert_eq!(changed(|device| device.name.push('X')), None);
    assert_eq!(changed(|device| device.driver.push('1')), None);
    assert_eq!(changed(|device| device.limits.subgroup_size = [2, 2]), None);
    assert_eq!(changed(|device| device.features.push("f16")), None);
    assert_eq!(changed(|device| device.backend = Backend::Metal), None);
    assert_eq!(open(&own, TypeId::of::<u16>()).read("key"), None);
}

#[test]
fn the_oldest_entries_make_way_and_other_files_stay() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, entries, keys) =
        (DiskCache::in_folder(folder.path()), folder.path().join(ENTRIES), ["a", "b", "c", "d"]);
    for (key, seconds) in keys.into_iter().zip(1..) {
        let file = fs::File::options().write(true).open(write(&cache, key, &[0; 84])).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1000 * seconds)).unwrap();
    }
    fs::write(entries.join("notes.txt"), [0; 1000]).unwrap();
    let kept = |most_entries, most_bytes| {
        evict(&entries, most_entries, most_bytes).unwrap();
        keys.map(|key| cache.read(key).is_some())
    };
    assert_eq!(kept(4, 400), [true; 4]);
    assert_eq!(kept(3, 400), [false, true, true, true]);
    assert_eq!(kept(3, 299), [false, false, true, true]);
    assert!(entries.join("notes.txt").exists());
}
