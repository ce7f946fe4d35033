from django.urls import path
from shop import views

urlpatterns = [
    path("refunds", views.ask),
    path("refunds/<int:id>", views.show),
    path("refunds/<int:id>/parcel", views.receive),
]
