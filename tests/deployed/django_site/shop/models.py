from django.db import models


class Refund(models.Model):
    class Status(models.TextChoices):
        OPEN = "open"
        PAID = "paid"

    token = models.CharField(max_length=40)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    status = models.CharField(max_length=10, choices=Status, default=Status.OPEN)
    paid = models.DecimalField(max_digits=8, decimal_places=2, null=True)
    created = models.DateTimeField(auto_now_add=True)
