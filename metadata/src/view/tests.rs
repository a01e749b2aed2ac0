use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

fn key(number: u32) -> Bytes {
    Bytes::copy_from_slice(&number.to_be_bytes())
}

fn assert_holds(view: &View, model: &BTreeMap<Bytes, Bytes>, keys: Range<Bytes>) {
    let expected = model.range(keys.clone()).map(|(key, value)| (key.clone(), value.clone()));
    assert_eq!(view.get(&keys.start).unwrap().as_ref(), model.get(&keys.start));
    assert!(view.scan(keys).map(Result::unwrap).eq(expected));
}

#[test]
fn a_view_and_its_old_clones_agree_with_a_model_and_leave_no_page_behind() {
    for seed in 0..12 {
        let (mut random, store) = (StdRng::seed_from_u64(seed), Arc::<MemoryPages>::default());
        let mut view = View::new(store.clone(), random.random_range(0..40_000));
        let (mut model, mut clones) = (BTreeMap::new(), Vec::new());
        for step in 0..60 {
            let (first, deletes) = (random.random_range(0..900), random.random_bool(0.4));
            let changes = (first..first + random.random_range(1..200)).map(|number| {
                let value = vec![step; random.random_range(0..150)].into();
                (key(number), random.random_bool(if deletes { 0.02 } else { 0.9 }).then_some(value))
            });
            let changes: Changes = changes.collect();
            for (key, value) in changes.clone() {
                model.remove(&key);
                model.extend(value.map(|value| (key, value)));
            }
            view.write(changes).unwrap();
            let from = random.random_range(0..1100);
            assert_holds(&view, &model, key(from)..key(from + random.random_range(0..300)));
            if random.random_bool(0.1) {
                clones.push((view.clone(), model.clone()));
                view.flush().unwrap();
                view = view.import(&view.export().unwrap().after(&())).unwrap();
            }
        }
        view.flush().unwrap();
        let bytes: usize = model.iter().map(|(key, value)| key.len() + value.len()).sum();
        assert!(view.pages.len() <= 2 + 4 * bytes / PAGE_BYTES, "seed {seed}: tiny pages");
        for (view, model) in clones.into_iter().chain([(view, model)]) {
            assert_holds(&view, &model, key(0)..key(u32::MAX));
        }
        assert!(store.0.lock().is_empty());
    }
}

#[test]
fn a_page_that_is_damaged_or_gone_is_an_error() {
    let harms: [fn(&mut BTreeMap<u64, Bytes>); 2] =
        [BTreeMap::clear, |pages| pages.values_mut().for_each(|page| page.truncate(9))];
    for harm in harms {
        let store = Arc::<MemoryPages>::default();
        let mut view = View::new(store.clone(), 0);
        view.write([(key(1), Some("value".into()))].into()).unwrap();
        harm(&mut store.0.lock());
        assert!(view.get(&key(1)).is_err());
        assert!(view.scan(key(0)..key(2)).next().unwrap().is_err());
    }
}

#[test]
fn sled_begins_empty_whatever_its_folder_holds() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("db"), "rubbish").unwrap();
    let store = SledPages::open(folder.path(), 1 << 20).unwrap();
    let number = store.add(b"page").unwrap();
    assert_eq!(store.get(number).unwrap().unwrap(), "page");
    store.remove(number);
    assert_eq!(store.get(number).unwrap(), None);
}
