from likelens.schemas.fields import Name
from likelens.schemas.items import Deleted
from likelens.schemas.keys import CreatedKey, KeyList, KeyRequest
from likelens.server.calls import ServerCall
from likelens.server.routing import SMALL_JSON, Role, Router

router = Router(tags=["keys"])


@router.on("POST", "/keys", Role.ADMIN, "quick", SMALL_JSON)
async def create_key(call: ServerCall, body: KeyRequest) -> CreatedKey:
    """Create an API key. Only this reply has its secret."""
    return await call.run(call.service.keys.create_key, body)


@router.on("GET", "/keys", Role.ADMIN, "quick")
async def list_keys(call: ServerCall) -> KeyList:
    return KeyList(keys=await call.run(call.service.keys.list_keys))


@router.on("DELETE", "/keys/{id}", Role.ADMIN, "quick")
async def revoke_key(call: ServerCall, id: Name) -> Deleted:
    """Every replica refuses the key within two seconds."""
    await call.run(call.service.keys.revoke_key, id)
    return Deleted(deleted=1)
