from pginterlock.bounded import Bounded


def test_a_full_cache_starts_again_with_the_new_entry():
    cache = Bounded(2)
    assert [cache.put(key, key.upper()) for key in "ab"] == ["A", "B"]
    assert cache == {"a": "A", "b": "B"}
    assert cache.put("c", "C") == "C"
    assert cache == {"c": "C"}


def test_replacing_a_value_in_a_full_cache_keeps_the_rest():
    cache = Bounded(2)
    for key, value in [("a", 1), ("b", 2), ("a", 3)]:
        cache.put(key, value)
    assert cache == {"a": 3, "b": 2}
