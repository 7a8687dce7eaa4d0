//! Which shapes are worth trying for which items.

use foldhash::HashMap;

use super::{Item, Shape};

/// The items that each shape takes, ascending.
pub struct Takers {
    /// Each once.
    lists: Vec<Vec<usize>>,
    by_shape: Vec<usize>,
}

impl Takers {
    pub fn new(items: &[Item], shapes: &[Shape]) -> Self {
        let mut own_lists = vec![Vec::new(); shapes.len()];
        for (index, item) in items.iter().enumerate() {
            item.shapes.iter().for_each(|&shape| own_lists[shape].push(index));
        }
        let (mut lists, mut known) = (Vec::new(), HashMap::default());
        let mut place_of = |own: &'_ Vec<usize>| {
            *known.entry(own.clone()).or_insert_with(|| {
                lists.push(own.clone());
                lists.len() - 1
            })
        };
        let by_shape = own_lists.iter().map(&mut place_of).collect();
        Self { lists, by_shape }
    }

    /// Equal for shapes that take the same items.
    pub fn list_of(&self, shape: usize) -> usize {
        self.by_shape[shape]
    }

    pub fn of(&self, shape: usize) -> &[usize] {
        &self.lists[self.by_shape[shape]]
    }
}

/// By item: its shapes in their order, with those of the same room and price together.
pub fn families(items: &[Item], shapes: &[Shape]) -> Vec<Vec<Vec<usize>>> {
    let mut eldest = HashMap::default();
    let eldest: Vec<_> = shapes
        .iter()
        .enumerate()
        .map(|(index, shape)| *eldest.entry((shape.room, shape.price)).or_insert(index))
        .collect();
    let of_item = |item: &Item| {
        let mut shapes = item.shapes.clone();
        shapes.sort_by_key(|&shape| eldest[shape]);
        shapes.chunk_by(|&a, &b| eldest[a] == eldest[b]).map(<[usize]>::to_vec).collect()
    };
    items.iter().map(of_item).collect()
}

/// Drops each shape for which another takes the same items, is as roomy and costs no more.
/// Mostly these are the same type in a later location.
pub fn drop_pointless(items: &mut [Item], shapes: &[Shape]) {
    let takers = Takers::new(items, shapes);
    let mut rivals = HashMap::<_, Vec<&Shape>>::default();
    let mut useful = Vec::new();
    for (index, shape) in shapes.iter().enumerate() {
        let earlier = rivals.entry((&shape.limits, takers.list_of(index))).or_default();
        let beats =
            |rival: &&Shape| rival.price <= shape.price && rival.room.iter().zip(shape.room).all(|(a, b)| *a >= b);
        let is_useful = !earlier.iter().any(beats);
        if is_useful {
            earlier.push(shape);
        }
        useful.push(is_useful);
    }
    items.iter_mut().for_each(|item| item.shapes.retain(|&shape| useful[shape]));
}
