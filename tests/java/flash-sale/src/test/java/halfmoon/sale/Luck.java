package halfmoon.sale;

/** What goes wrong for a buyer. It follows from the buyer's number, so every run is alike. */
enum Luck {
  /** Nothing, though the item may be sold out. */
  ORDINARY,
  /** The local transaction runs, but its verdict is lost. A check recovers it. */
  LOSES_VERDICT,
  /** The local transaction never ends, and no check gets a verdict. */
  NEVER_ANSWERS,
  /** The warehouse fails the order a few times, then ships it. */
  SHIPS_LATE,
  /** The warehouse fails the order until someone repairs it. */
  UNSHIPPABLE;

  static Luck of(Order order) {
    int buyer = order.buyer();
    if (buyer == 7) {
      return UNSHIPPABLE;
    } else if (buyer % 100 == 3) {
      return NEVER_ANSWERS;
    } else if (buyer % 20 == 1) {
      return LOSES_VERDICT;
    } else if (buyer % 25 == 2) {
      return SHIPS_LATE;
    }
    return ORDINARY;
  }

  boolean befalls(Order order) {
    return of(order) == this;
  }
}
