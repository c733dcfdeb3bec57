from functools import partial

from django.db import transaction
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.http import require_POST

from shop.models import Order
from shop.tasks import confirm, invoice


@require_POST
@transaction.atomic
def place_order(request):
    order = Order.objects.create(item=request.POST["item"])
    confirm.delay_on_commit(order.pk)
    transaction.on_commit(partial(invoice.enqueue, order.pk))
    if order.item == "unicorn":
        transaction.set_rollback(True)
        return HttpResponse("Sold out\n", status=409)
    return HttpResponse(f"Order {order.pk}\n")


def list_orders(request):
    return HttpResponse(f"{order}\n" for order in Order.objects.all())


urlpatterns = [path("order", place_order), path("orders", list_orders)]
