from django.db import transaction
from django.http import HttpResponse, JsonResponse
from django.views.decorators.http import require_GET, require_POST

from .durable import rt
from .schemas import Claim, Parcel, RefundForm
from .workflows import refund


@require_POST
def ask(request):
    claim = Claim.of(RefundForm.model_validate_json(request.body).save())
    transaction.on_commit(lambda: rt.start(refund, claim, id=f"refund-{claim.id}"))
    return JsonResponse({"id": claim.id}, status=202)


@require_GET
def show(request, id):
    return JsonResponse(Claim.load(id).model_dump(mode="json"))


@require_POST
def receive(request, id):
    rt.get(f"refund-{id}").signal(Parcel.model_validate_json(request.body), id="parcel")
    return HttpResponse(status=204)
