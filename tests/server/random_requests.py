"""Random requests to any route of the OpenAPI file, with values that stored items really have."""

import base64
import json
from urllib.parse import quote

from tests.support import picture


class RequestGenerator:
    """A parameter or property takes a value from `pools` under its name, or else one that fits its schema."""

    def __init__(self, openapi, random, pools, picture_seeds):
        self._schemas, self._random, self._picture_seeds = openapi["components"]["schemas"], random, picture_seeds
        self._pools = pools | {
            "filter": self.generate_filter,
            "terms": lambda: [self._generate_term() for _ in range(random.choice([1, 1, 2]))],
            "image_base64": lambda: base64.b64encode(self._generate_image()).decode(),
        }

    def generate_request(self, method, path, operation):
        """Arguments for `httpx.Client.request`."""
        query = {}
        for parameter in operation.get("parameters", []):
            name = parameter["name"]
            if parameter["in"] == "path":
                value = self._generate_value(f"{name} in path", parameter["schema"], name)
                path = path.replace(f"{{{name}}}", quote(str(value), safe=""))
            elif parameter.get("required") or self._is_given(name):
                value = self._generate_value(name, parameter["schema"])
                query[name] = json.dumps(value) if isinstance(value, dict) else value
        request = {"method": method, "url": path, "params": query}
        content = operation.get("requestBody", {}).get("content", {})
        media_type = self._random.choice(sorted(content)) if content else None
        if media_type == "application/json":
            request["json"] = self._generate_value("", content[media_type]["schema"])
            if self._random.random() < 0.8:  # most routes refuse options in both places
                request["params"] = {name: query[name] for name in query.keys() & {"collection", "label_field"}}
        elif media_type == "multipart/form-data":
            [field] = content[media_type]["schema"]["required"]
            request["files"] = [(field, ("a.png", self._generate_image())) for _ in range(1 + (field == "files"))]
            if "items" in content[media_type]["schema"]["properties"]:
                request["data"] = {"items": json.dumps([{"label": self._pools["label"]()} for _ in range(2)])}
        elif media_type:
            request["content"] = self._generate_image()
        return request

    def generate_filter(self, depth=0):
        random = self._random
        if depth < 2 and random.random() < 0.4:
            operator = random.choice(["$and", "$or", "$not"])
            parts = [self.generate_filter(depth + 1) for _ in range(2)]
            return {operator: parts[0] if operator == "$not" else parts}
        word, number = self._pools["word"](), random.randrange(6)
        tests = [word, number, {"$ne": word}, {"$gte": number}, {"$exists": True}, {"$exists": False}]
        return {self._pools["field"](): random.choice([*tests, {"$prefix": word[:2]}, *[{"$contains": word}] * 2])}

    def _is_given(self, name):
        return self._random.random() < {"collection": 1, "filter": 0.5, "facets": 0.5, "mode": 0.6}.get(name, 0.2)

    def _generate_image(self):
        return picture(self._random.choice(self._picture_seeds))

    def _generate_term(self):
        name = self._random.choice(["id", "text", "text", "image_base64"])
        return {name: self._pools[name]()}

    def _generate_value(self, name, schema, fallback_name=None):
        if pool := self._pools.get(name) or self._pools.get(fallback_name):
            return pool()
        if "$ref" in schema:
            return self._generate_value(name, self._schemas[schema["$ref"].rpartition("/")[2]])
        if "anyOf" in schema:
            return self._generate_value(name, schema["anyOf"][0])
        if "enum" in schema:
            return self._random.choice(schema["enum"])
        match schema.get("type"):
            case "object":
                properties, required = schema.get("properties", {}), schema.get("required", [])
                given = [key for key in properties if key in required or self._is_given(key)]
                return {key: self._generate_value(key, properties[key]) for key in given}
            case "array":
                return [self._generate_value("", schema.get("items", {})) for _ in range(2)]
            case "integer" | "number":
                return max(schema.get("minimum", 0), self._random.choice([0, 1, 3, 20]))
            case "boolean":
                return self._random.random() < 0.5
        return self._pools["word"]()
