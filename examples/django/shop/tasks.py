from celery import shared_task
from django.tasks import task

from shop.models import Order


@shared_task
def confirm(order_id):
    Order.objects.filter(pk=order_id).update(is_confirmed=True)


@task
def invoice(order_id):
    Order.objects.filter(pk=order_id).update(is_invoiced=True)
    return f"Invoice {order_id}"
