//! Which shapes are worth trying for which items.

use foldhash::HashMap;

use super::{Item, Shape};

/// By shape: the items that it takes, ascending.
pub fn takers(items: &[Item], shapes: &[Shape]) -> Vec<Vec<usize>> {
    let mut takers = vec![Vec::new(); shapes.len()];
    for (index, item) in items.iter().enumerate() {
        item.shapes.iter().for_each(|&shape| takers[shape].push(index));
    }
    takers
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
    let takes = takers(items, shapes);
    let mut rivals = HashMap::<_, Vec<(&Shape, &Vec<usize>)>>::default();
    let mut useful = Vec::new();
    for (shape, takes) in shapes.iter().zip(&takes) {
        let earlier = rivals.entry(&shape.limits).or_default();
        let beats = |&(rival, rival_takes): &(&Shape, &Vec<usize>)| {
            rival.price <= shape.price
                && rival.room.iter().zip(shape.room).all(|(a, b)| *a >= b)
                && rival_takes == takes
        };
        let is_useful = !earlier.iter().any(beats);
        if is_useful {
            earlier.push((shape, takes));
        }
        useful.push(is_useful);
    }
    items.iter_mut().for_each(|item| item.shapes.retain(|&shape| useful[shape]));
}
