from dbos import DBOS

from benchmarks.systems.orders import Order, Payment, Receipt, payment_for, reserved


@DBOS.step()
def reserve(order: Order) -> Order:
    return reserved(order)


@DBOS.step()
def charge(order: Order) -> Payment:
    return payment_for(order)


@DBOS.step()
def confirm(order: Order, payment: Payment) -> Receipt:
    return Receipt(order_id=order.id, payment=payment)


@DBOS.workflow()
def checkout(order: Order) -> Receipt:
    order = reserve(order)
    return confirm(order, charge(order))
