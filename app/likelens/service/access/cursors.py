"""Page cursors for a key that cannot see every item.

A plain cursor is an item's sequence number, whose gaps would count the hidden items. These are encrypted with a
synthetic IV (Rogaway and Shrimpton, 2006), and still fit the 62 bits of the parameter `after`.
"""

import hmac

from likelens.errors import InvalidInput
from likelens.store.records import Collection

KEY_BITS, TAG_BITS = 40, 22


def encode_cursor(collection: Collection, item_key: int) -> int:
    if not collection.hides_items:
        return item_key
    tag = _hash_bits(collection, f"tag {item_key}", TAG_BITS)
    return tag << KEY_BITS | (item_key ^ _hash_bits(collection, f"mask {tag}", KEY_BITS))


def decode_cursor(collection: Collection, cursor: int) -> int:
    if not (cursor and collection.hides_items):
        return cursor
    tag, masked = divmod(cursor, 1 << KEY_BITS)
    item_key = masked ^ _hash_bits(collection, f"mask {tag}", KEY_BITS)
    if encode_cursor(collection, item_key) != cursor:
        raise InvalidInput("invalid_cursor", f"after={cursor} is not the `next` of a page that this key has read.")
    return item_key


def _hash_bits(collection: Collection, message: str, bit_count: int) -> int:
    return int.from_bytes(hmac.digest(collection.cursor_cipher_key.encode(), message.encode(), "sha256")) % (
        1 << bit_count
    )
