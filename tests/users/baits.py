"""Makes up params for any method from their type, with another user's ids and paths in them."""

import re

from msgspec import inspect

_LISTS = inspect.ListType, inspect.VarTupleType, inspect.SetType, inspect.FrozenSetType


class Baits:
    """`own` and `foreign` map a pattern of field names to a harmless value, and to the baits."""

    def __init__(self, own, foreign):
        self._own, self._foreign = own, foreign

    def params(self, kind):
        """The least params that are valid, and then those with each bait in each place."""
        info = inspect.type_info(kind)
        return [self._plain(info, ""), *self._baited(info, "", depth=0)]

    def _plain(self, info, name):
        match info:
            case inspect.StructType():
                tag = {info.tag_field: info.tag} if info.tag_field else {}
                needed = (f for f in info.fields if f.required or f.encode_name == "threadId")
                return tag | {f.encode_name: self._plain(f.type, f.encode_name) for f in needed}
            case inspect.UnionType():
                some = next(each for each in info.types if not isinstance(each, inspect.NoneType))
                return self._plain(some, name)
            case inspect.StrType():
                return _lookup(self._own, name, "x")
            case inspect.RawType():
                return _lookup(self._own, name, {})
            case inspect.LiteralType():
                return info.values[0]
            case inspect.IntType() | inspect.FloatType():
                return 1
            case inspect.BoolType():
                return True
            case inspect.BytesType():
                return "eA=="
            case _ if isinstance(info, _LISTS):
                return [self._plain(info.item_type, name)]
            case inspect.Metadata():
                return self._plain(info.type, name)
        return {}

    def _baited(self, info, name, depth):
        match info:
            case inspect.StructType() if depth < 3:
                plain = self._plain(info, name)
                for field in info.fields:
                    for value in self._baited(field.type, field.encode_name, depth + 1):
                        yield plain | {field.encode_name: value}
            case inspect.UnionType():
                for each in info.types:
                    yield from self._baited(each, name, depth)
            case inspect.StrType():
                yield from _lookup(self._foreign, name, ())
            case _ if isinstance(info, _LISTS):
                for value in self._baited(info.item_type, name, depth):
                    yield ["sh", "-c", value] if name == "command" else [value]
            case inspect.Metadata():
                yield from self._baited(info.type, name, depth)


def _lookup(by_pattern, name, default):
    found = (value for pattern, value in by_pattern.items() if re.search(pattern, name, re.I))
    return next(found, default)
