from django.db import models


class Order(models.Model):
    item = models.CharField(max_length=100)
    is_confirmed = models.BooleanField(default=False)
    is_invoiced = models.BooleanField(default=False)

    def __str__(self):
        return f"{self.item}: confirmed={self.is_confirmed}, invoiced={self.is_invoiced}"
